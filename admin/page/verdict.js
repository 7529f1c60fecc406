// The top of a caller's page, whose first line answers "why is this customer refused?".

const recentSeconds = 5 * 60;

// A check of the store repeats these refusals for as long as their cause lasts. Others, such as
// those for a request's priority or for too many at once, can go on although the check passes.
const repeatableReasons = ['limit_exceeded', 'cost_exceeds_limit', 'blocked', 'banned', 'demoted', 'paused', 'failed_auth', 'lookup_failed'];

const line = (text, ...buttons) => el('div.heading', el('p', text), buttons);

function verdict({key, quotas, refusals = [], gaps = [], warning}) {
  const own = quotas.filter(canApply);
  // These are the refusals that the caller's own quotas, at a cost of 1, do not explain.
  const others = refusals.filter(refusal => !own.some(quota => isRefused(quota) && quota.key === refusal.key && where(quota) === where(refusal)));
  const recent = others.filter(refusal => !isRefused(refusal) && serverNow() - refusal.last_at < recentSeconds);
  const unrepeatable = recent.filter(refusal => refusal.unchecked || !repeatableReasons.includes(refusal.last_reason));
  const unchecked = [...own, ...others].find(quota => quota.unchecked);

  const causes = present([
    banNotices(own),
    own.filter(quota => isRefused(quota) && !quota.banned_until).map(quota => refusalNotice(quota, key)),
    others.filter(isRefused).map(refusal => refusalNotice(refusal, key)),
    unrepeatable.map(refusal => notice('warn', line([el('b', `Refused ${ago(refusal.last_at)} `, underWhat(refusal, key), ': '),
      `${reason(refusal.last_reason)}. ${refusal.unchecked ? 'Whether that still holds cannot be checked.' : 'An ordinary request would pass now.'}`]))),
  ]);
  const doubts = present([
    warning && notice('warn', line(warning)),
    unchecked && notice('warn', line([el('b', 'These figures may be wrong or incomplete: '), `${unchecked.unchecked}. They are only what this instance knows.`])),
    groupBy(own.filter(quota => quota.lookup_error), quota => quota.lookup_error).map(([error, group]) =>
      notice('warn', line([el('b', `The tier and limits under ${places(group)} may not be this caller's. `),
        'They are the default, or the last known, because a look-up failed.']), technicalDetails([error], 'lookup'))),
  ]);
  const isUnsure = Boolean(unchecked) || gaps.length > 0 || own.some(quota => quota.lookup_error);
  const penalized = own.filter(hasPenalty);
  return [
    causes,
    !causes.length && isUnsure && notice('warn', line(el('b', 'Cannot tell whether they are refused.')), gaps.map(gap => el('p.small', gap))),
    causes.length > 0 && gapNotice('There may be other reasons too.', gaps),
    doubts,
    !causes.length && !isUnsure && notRefusedNotice(key, own, recent),
    !causes.length && isUnsure && pastRefusals(key, own, recent),
    own.filter(quota => quota.paused_until && quota.banned_until).map(pauseNotice),
    own.filter(quota => quota.demoted_until && !quota.banned_until).map(quota => notice('warn',
      line([el('b', `Slowed down under ${where(quota)}: `), `a penalty has lowered the limits ${until(quota.demoted_until)}.`],
        liftButton('Lift penalty', [quota], 'button.primary')))),
    new Set(penalized.map(describePenalty)).size > 1 && el('div.row', liftButton('Lift all penalties', penalized)),
  ];
}

// A store that is down refuses the check itself, which says nothing about this caller.
const isRefused = quota => Boolean(quota.reason) && !(quota.unchecked && ['unavailable', 'contended', 'canceled'].includes(quota.reason));

const banNotices = quotas => groupBy(quotas.filter(quota => quota.banned_until), banTerms).map(([text, group]) =>
  notice('bad', line([el('b', `Banned under ${places(group)} `), `${text}.`], liftButton('Lift ban', group, 'button.primary'))));

function banTerms(quota) {
  const end = until(quota.banned_until);
  if (quota.banned_by_hand) return `${end}, by staff`;
  if (quota.reason === 'blocked') return `${end}, for going over the limit`;
  return quota.strikes ? `${end}, with ${count(quota.strikes, 'strike')} for going over the limit` : end;
}

const endPauseButton = quota => changeButton('End pause', 'resume', listOf([quota]), 'button.primary');
const pauseNotice = quota => notice('bad', line([el('b', `Paused under ${where(quota)} `), `${until(quota.paused_until)}.`], endPauseButton(quota)));

const underWhat = (quota, key) => [`under ${where(quota)}`, quota.key !== key && [', as ', keyLink(quota.key)]];

// refusalNotice has no buttons for another key, since a change to that affects other callers too.
function refusalNotice(quota, key) {
  const isOwn = quota.key === key;
  if (isOwn && quota.paused_until) return pauseNotice(quota);
  return notice('bad',
    line([el('b', 'Refused ', underWhat(quota, key), quota.cost > 1 && `, for requests that cost ${number(quota.cost)}`, ': '), whyRefused(quota)],
      isOwn && [boostButton(quota), grantButton(quota), resetButton(quota, 'button.primary')]),
    quota.last_at && el('p.small', `The last such request was refused ${ago(quota.last_at)}.`, !isOwn && ' To change that quota, open its key.'));
}

function whyRefused(quota) {
  if (quota.banned_until) return `banned ${banTerms(quota)}.`;
  if (quota.paused_until) return `paused ${until(quota.paused_until)}.`;
  const tooLow = quota.limits.filter(limit => limit.remaining < (limit.in_flight ? 1 : quota.cost ?? 1))
    .map(limit => rateInForce(limit) + (limit.remaining ? `, with ${number(limit.remaining)} left` : ''));
  const wait = quota.reason === 'too_many_in_flight' ? 'They can go on when one of those ends.'
    : quota.retry_at ? `They can try again ${when(quota.retry_at)}.` : 'Waiting will not help.';
  return `${reason(quota.reason)}${tooLow.length ? ` (${tooLow.join('; ')})` : ''}. ${wait}`;
}

function notRefusedNotice(key, quotas, recentRefusals) {
  const elsewhere = el('p.small', "A dearer request, or a rule with another key such as their team's, shows here a few seconds after it has been refused.",
    !key.startsWith('ip:') && ' If they still get errors, look up their IP address too.');
  if (!quotas.some(hasHistory) && !recentRefusals.length) {
    return notice('muted', line([el('b', 'Not refused, and no usage on record. '), 'If you expected some, check the spelling and capitals.']), elsewhere);
  }
  return notice('good', line(el('b', 'Not refused now.')), pastRefusals(key, quotas, recentRefusals), elsewhere);
}

const pastRefusals = (key, quotas, recentRefusals) => [
  quotas.filter(quota => quota.recent?.refused).map(quota => el('p',
    `In the last 5 minutes, refused ${count(quota.recent.refused, 'time')} under ${where(quota)}: ${reason(quota.recent.reason ?? 'unknown')}.`)),
  recentRefusals.filter(refusal => refusal.key !== key).map(refusal => el('p',
    `Refused ${ago(refusal.last_at)} `, underWhat(refusal, key), `: ${reason(refusal.last_reason)}.`)),
];

