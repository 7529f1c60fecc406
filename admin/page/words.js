// Putting the server's figures into words.

let clockOffset = 0; // in seconds, from this browser's clock to the server's

const serverNow = () => Date.now() / 1000 + clockOffset;

const failedAuthRule = 'failed-auth'; // which counts wrong credentials, where other rules count requests

const number = n => n.toLocaleString('en');
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
const isForever = time => time > 253e9; // the year 9999
const where = quota => quota.route ? `${quota.rule} ${quota.route}` : quota.rule;
const places = quotas => quotas.map(where).join(', ');

function span(seconds) {
  if (seconds < 90) return count(Math.max(1, Math.round(seconds)), 'second');
  if (seconds < 90 * 60) return count(Math.round(seconds / 60), 'minute');
  if (seconds < 48 * 3600) return count(Math.round(seconds / 3600), 'hour');
  return count(Math.round(seconds / 86400), 'day');
}

const fromNow = time => span(time - serverNow());
const ago = time => `${span(serverNow() - time)} ago`;
const date = time => new Date(time * 1000).toLocaleString(undefined, {dateStyle: 'medium', timeStyle: 'short'});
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
const reason = code => reasons[code] ?? code.replaceAll('_', ' '); // A later release may add reasons.

// rate turns '10/m' into '10 per minute', and leaves alone what it does not know.
function rate(text) {
  const units = {s: 'second', m: 'minute', h: 'hour', d: 'day', w: 'week', month: 'month'};
  return text.replace(/^(\d+)\/([a-z]+)\b/, (all, n, unit) => units[unit] ? `${number(+n)} per ${units[unit]}` : all)
    .replace(/ in flight.*/, ' at once').replace(/ soft( to \d+)?/, ', soft').replace(/ notify( [\d.]+%,?)+/, '');
}

// groupBy returns [name, items] pairs, in the order in which the names first appear.
function groupBy(items, nameOf) {
  const groups = new Map();
  for (const item of items) groups.set(nameOf(item), [...groups.get(nameOf(item)) ?? [], item]);
  return [...groups];
}

