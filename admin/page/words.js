// Putting the server's figures into words.

let clockOffset = 0; // in seconds, from this browser's clock to the server's

const serverNow = () => Date.now() / 1000 + clockOffset;

const failedAuthRule = 'failed-auth'; // which counts wrong credentials, where other rules count requests

const number = n => n.toLocaleString('en');
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
const isForever = time => time > 253e9; // the year 9999
const where = quota => quota.route ? `${quota.rule} ${quota.route}` : quota.rule;

function places(quotas) {
  const names = quotas.map(where);
  return names.length > 4 ? `${names.slice(0, 3).join(', ')} and ${names.length - 3} more` : names.join(', ');
}

function span(seconds) {
  if (seconds < 90) return count(Math.max(1, Math.round(seconds)), 'second');
  if (seconds < 90 * 60) return count(Math.round(seconds / 60), 'minute');
  if (seconds < 48 * 3600) return count(Math.round(seconds / 3600), 'hour');
  return count(Math.round(seconds / 86400), 'day');
}

const fromNow = time => span(time - serverNow());
const ago = time => `${span(serverNow() - time)} ago`;
const date = time => new Date(time * 1000).toLocaleString(undefined,
  {year: 'numeric', month: 'short', day: 'numeric', hour: 'numeric', minute: '2-digit', timeZoneName: 'short'});
const when = time => `in ${fromNow(time)}` + (time - serverNow() > 90 * 60 ? `, on ${date(time)}` : '');
const until = time => isForever(time) ? 'permanently' : `until ${date(time)} (${fromNow(time)} left)`;

const reasons = {
  limit_exceeded: 'over the limit',
  too_many_in_flight: 'too many requests at once',
  cost_exceeds_limit: 'a request costs more than the limit allows',
  blocked: 'blocked for going over the limit',
  banned: 'banned',
  demoted: 'over a limit that a penalty has lowered',
  paused: 'paused',
  reserved: 'the rest of the limit is reserved for requests of a higher priority',
  lookup_failed: 'their own limits could not be looked up, and they are over the default ones',
  failed_auth: 'too many wrong passwords or API keys',
  unavailable: 'the store or the sign-in check is down',
  contended: 'the server was too busy to decide',
  canceled: 'the request ended before it was decided',
};
const reason = code => Object.hasOwn(reasons, code) ? reasons[code] : code.replaceAll('_', ' '); // A later release may add reasons.

// rate turns '10/m' into '10 per minute', and leaves alone what it does not know.
function rate(text) {
  const units = {s: 'second', m: 'minute', h: 'hour', d: 'day', w: 'week', month: 'month'};
  return text.replace(/^(\d+)\/([a-z]+)\b/, (all, n, unit) => units[unit] ? `${number(+n)} per ${units[unit]}` : all)
    .replace(/ in flight.*/, ' at once').replace(/ soft( to \d+)?/, ', soft').replace(/ notify( [\d.]+%,?)+/, '');
}

// A soft limit is measured against what the plan includes, and any other against what is in force after a boost, a grant or a penalty.
const allowanceOf = limit => limit.included ?? limit.limit;

// rateInForce is rate with the figure that refuses requests now: the burst, the cap, or else the count.
function rateInForce(limit) {
  const figure = / (burst|soft to) \d/.test(limit.rate) ? /(?<= (?:burst|soft to) )\d+/ : /^\d+/;
  const usual = Number(limit.rate.match(figure));
  const cap = limit.included === undefined ? '' : `, capped at ${number(limit.limit)}`;
  const change = limit.limit === usual ? '' : `, ${limit.limit > usual ? 'raised' : 'lowered'} from ${number(usual)}`;
  return rate(limit.rate.replace(figure, limit.limit)) + cap + change;
}

// groupBy returns [name, items] pairs, in the order in which the names first appear.
function groupBy(items, nameOf) {
  const groups = new Map();
  for (const item of items) groups.set(nameOf(item), [...groups.get(nameOf(item)) ?? [], item]);
  return [...groups];
}

