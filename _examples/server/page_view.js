// This file decides what the page says. Its functions return values and change nothing.
//
// A view has these fields, of which only the first is always there:
//   count    the large text above the bar
//   left     how much of the bar is filled, out of `limit`
//   detail   the quiet line under the bar
//   message  the warning
//   wait     the seconds to count down after the warning

const loadingView = {count: 'Loading…'};
const unreachableView = {count: 'Quota unknown', message: 'The server is unreachable. The page keeps trying.'};

// viewOf describes a reply from /quota that arrived `age` whole seconds ago.
// The refusal is the account's latest, or null.
function viewOf(reply, age, refusal) {
  const quota = reply.body;
  const wait = quota.retry_after ? quota.retry_after - age : undefined;
  if (!isQuota(reply)) return errorView(reply, wait);
  if (quota.banned_until) return bannedView(quota, wait);
  if (quota.unlimited) return {count: 'Unlimited', left: 1, limit: 1};

  const view = {count: `${quota.remaining} of ${quota.limit} left`, left: quota.remaining, limit: quota.limit, detail: limitsText(quota)};
  if (refusal && !hasRoom(quota, refusal.cost)) {
    // The quota has the wait for one unit. The wait for more is kept with the refusal.
    const refusedWait = refusal.cost === 1 ? wait : secondsUntil(refusal.endsAt, reply.serverTime + age);
    return {...view, ...refusalView(quota, refusal.cost, refusedWait)};
  }
  if (wait > 0) view.detail += ` More returns in ${durationText(wait)}.`;
  return view;
}

// isQuota tells a quota from an error, and from whatever a proxy may send in its place.
function isQuota(reply) {
  return reply.status === 200 && Array.isArray(reply.body.limits);
}

function hasRoom(quota, cost) {
  return quota.unlimited || quota.remaining >= cost;
}

function secondsUntil(end, now) {
  return end ? end - now : undefined;
}

// An error without the server's own sentence comes from something in between, such as a proxy.
function errorView(reply, wait) {
  if (!reply.body.error) return {...unreachableView, detail: `The last reply had status ${reply.status}, and no quota.`};
  return {count: 'Quota unknown', message: reply.body.error, wait};
}

function bannedView(quota, wait) {
  const view = {count: 'Banned', detail: limitsText(quota)};
  const end = new Date(quota.banned_until * 1000);
  // The server writes a permanent ban as one that ends in the year 9999.
  if (end.getUTCFullYear() >= 9999) return {...view, message: 'This account is banned permanently.'};
  const endText = end.toLocaleString(undefined, {dateStyle: 'medium', timeStyle: 'long'});
  return {...view, message: `This account is banned until ${endText}.`, wait};
}

function refusalView(quota, cost, wait) {
  const name = cost === 1 ? 'A request' : 'Export';
  const lowestLimit = Math.min(...quota.limits.map(each => each.limit));
  if (cost > lowestLimit) return {message: `${name} needs ${cost}, but the limit is ${lowestLimit}. Waiting will not help.`};
  if (cost === 1) return {message: 'Too many requests.', wait};
  const others = quota.remaining > 0 ? ', so only single requests pass' : '';
  return {message: `${name} needs ${cost}, and this account has ${quota.remaining} left${others}.`, wait};
}

function limitsText(quota) {
  const text = `Limit: ${quota.limits.map(rateInForce).join(' and ')}.`;
  return quota.degraded ? `${text} The store is down, so this is only what this server knows.` : text;
}

// rateInForce shows what a boost, a grant or a penalty has made of the rate's burst, its cap, or else its count.
function rateInForce({rate, limit}) {
  const figure = / (burst|soft to) \d/.test(rate) ? /(?<= (?:burst|soft to) )\d+/ : /^\d+/;
  const usual = Number(rate.match(figure));
  return limit === undefined || limit === usual ? rate : `${rate.replace(figure, limit)} (usually ${usual})`;
}

// durationText rounds up, so that a wait is never longer than it says.
function durationText(seconds) {
  if (seconds < 120) return `${seconds} s`;
  const minutes = Math.ceil(seconds / 60);
  if (minutes < 120) return `${minutes} min`;
  const hours = Math.ceil(minutes / 60);
  return hours <= 48 ? `${hours} h` : `${Math.ceil(hours / 24)} days`;
}

function pendingText(requests) {
  if (requests === 0) return '';
  return requests === 1 ? 'Waiting for a reply…' : `Waiting for ${requests} replies…`;
}

// logText describes a reply to one of the buttons.
function logText(path, reply) {
  const parts = [`${reply.status} GET ${path}`];
  if (reply.retryAfter) parts.push(`Retry-After: ${reply.retryAfter}`);
  if (reply.body.reason) parts.push(reply.body.reason);
  return parts.join(', ');
}
