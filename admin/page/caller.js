// One caller: the verdict, and then a card with each rule's limits and where they come from.

const hasPenalty = quota => quota.banned_until || quota.demoted_until;
const hasActivity = quota => quota.strikes || quota.recent || quota.boost || quota.paused_until || quota.limits.some(limit => limit.used || limit.granted);
const hasHistory = quota => hasPenalty(quota) || hasActivity(quota);
const canApply = quota => !quota.counts_others || hasHistory(quota);

function loadCaller(text, {search}) {
  return load('caller', get('caller', {key: text}), view => {
    drawCaller(view);
    if (search) loadPeriods(view.key);
    if (!search && !isSearchDue('related')) return;
    // A ban may be on a key that only includes this one, such as an address joined with a user name.
    const id = view.key.slice(view.key.indexOf(':') + 1);
    load('related', searchBans('related', {q: id}), page => drawRelated(view, page.bans), () => drawRelated(view, []));
  });
}

function drawCaller(view) {
  const {key, quotas} = view;
  // The verdict names a ban under many rules once, so a card with nothing else to say is folded away.
  const onlyBanned = quotas.filter(quota => quota.banned_until && !hasActivity(quota) && !quota.override);
  const isFolded = quota => onlyBanned.length > 1 && onlyBanned.includes(quota);
  const isActive = quota => !isFolded(quota) && (hasHistory(quota) || (canApply(quota) && (isRefused(quota) || quota.override)));
  const idle = quotas.filter(quota => !isActive(quota));
  const rules = [...new Set(quotas.map(quota => quota.rule))];
  show('caller',
    el('div.heading', el('h2.key', key), changeButton('Ban…', 'ban', {key, rules})),
    el('div', {id: 'verdict'}, verdict(view)),
    el('div.cards', quotas.filter(isActive).map(quotaCard)),
    idle.length > 0 && foldable('idle', `${count(idle.length, 'rule')} with no usage`, el('div.cards', idle.map(quotaCard))));
}

// A change to a grant starts from the store's total, so it is not offered while that is unknown.
const grantButton = quota => !quota.unchecked && quota.limits.some(limit => limit.calendar) &&
  changeButton('Grant units…', 'grant', {target: targetOf(quota), granted: quota.granted ?? 0});
const boostButton = quota => quota.limits.some(limit => limit.limit > 0) &&
  changeButton('Boost…', 'boost', {target: targetOf(quota), boost: quota.boost});
const resetButton = (quota, style) => quota.limits.some(limit => !limit.in_flight && limit.used) &&
  changeButton('Reset usage', 'reset', listOf([quota]), style);

function quotaCard(quota) {
  return el('div.card',
    el('h3', where(quota), ' ', quota.tier && el('span.muted', `tier ${quota.tier}`)),
    el('p.small.muted', limitsSource(quota)),
    quota.boost && el('p.small.good', `Boosted ×${quota.boost} ${until(quota.boosted_until)}`),
    quota.lookup_error && canApply(quota) && el('p.small.warn', 'Not confirmed: the look-up failed.'),
    quota.unchecked && el('p.small.warn', 'Not confirmed: only what this instance knows.'),
    quota.unlimited && el('p.muted', 'Unlimited. A ban has no effect here.'),
    quota.rule === failedAuthRule && el('p.small.muted', 'Counts wrong passwords and API keys.'),
    !canApply(quota) && el('p.small.muted', 'This rule has counted only other kinds of key.'),
    quota.limits.map(usageBar),
    quota.strikes && el('p.small.warn', `${count(quota.strikes, 'strike')} in a row`),
    quota.banned_until && el('p.small.bad', `Banned ${until(quota.banned_until)}`, quota.banned_by_hand && ', by staff'),
    quota.paused_until && el('p.small.bad', `Paused ${until(quota.paused_until)}`),
    quota.demoted_until && el('p.small.warn', `Limits lowered ${until(quota.demoted_until)}`),
    el('div.row',
      (hasPenalty(quota) || quota.strikes) && liftButton(hasPenalty(quota) ? 'Lift here' : 'Clear strikes', [quota]),
      resetButton(quota),
      boostButton(quota),
      quota.boost && changeButton('End boost', 'unboost', listOf([quota])),
      grantButton(quota),
      quota.granted && !quota.unchecked && changeButton('Take back units…', 'revoke', {target: targetOf(quota), granted: quota.granted})));
}

function limitsSource(quota) {
  if (quota.override) return "Limits from an override: they are this caller's own, until it is removed.";
  return quota.tier ? 'Limits from the tier.' : "Limits from the rule's default.";
}

// A soft limit may have no cap at all.
function usageBar(limit) {
  const isSoft = limit.included !== undefined;
  const allowance = allowanceOf(limit);
  const share = allowance ? Math.min(limit.used / allowance, 1) : isSoft && !limit.used ? 0 : 1;
  const tone = limit.used >= limit.limit ? 'bad' : limit.overage ? 'warn' : 'good';
  const details = present([
    limit.granted && `Includes ${number(limit.granted)} granted.`,
    isSoft && (limit.limit === undefined ? 'No cap.' : `Capped at ${number(limit.limit)}.`),
    limit.used && !limit.in_flight && `${limit.calendar ? 'Starts again' : 'More frees up'} ${when(limit.reset)}.`,
  ]);
  return el('div',
    el('div.usage', el('span', rate(limit.rate)), el('span.figure', `${number(limit.used)} of ${number(allowance)}`)),
    svg('svg', {class: `bar ${tone}`, 'aria-hidden': true}, svg('rect', {width: `${100 * share}%`, height: '100%'})),
    el('div.small.muted', limit.overage && el('b.warn', `Overage: ${number(limit.overage)}. `), details.join(' ')));
}

function drawRelated(view, bans) {
  const others = bans.filter(ban => ban.key !== view.key);
  const similar = view.similar.filter(key => !others.some(ban => ban.key === key));
  show('related', others.length + similar.length > 0 && el('section',
    el('div.heading', el('h2', 'Similar callers')), list([...banRows(others), ...similar.map(key => el('li', keyLink(key)))])));
}

