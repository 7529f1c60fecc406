// The changes that staff can make: what each dialog asks, and which requests it sends.

const nameOf = quota => ({rule: quota.rule, route: quota.route ?? ''});
const targetOf = quota => ({key: quota.key, ...nameOf(quota)});
const listOf = quotas => ({key: quotas[0].key, quotas: quotas.map(nameOf)});

const lengths = [['1h', '1 hour'], ['24h', '1 day'], ['168h', '1 week'], ['720h', '30 days']];
const termOf = length => length === 'forever' ? {duration: length} : {until: Math.round(serverNow()) + parseInt(length) * 3600};

const liftButton = (label, quotas, style) =>
  changeButton(label, 'unban', {...listOf(quotas), usedUp: quotas.filter(quota => quota.used_up).map(nameOf)}, style);

actions.unban = ({key, quotas, usedUp}) => ask({
  title: `Lift penalties under ${places(quotas)}`, key, confirm: 'Lift',
  body: [
    el('p', 'This ends any ban or lowered limit there, and clears the strikes. What the caller has used of their quota stays used.'),
    usedUp.length > 0 && may('reset') && notice('warn',
      el('p', `The quota under ${places(usedUp)} is still used up, so a caller who keeps calling may be banned again at once.`),
      el('label.check', el('input', {id: 'also-reset', type: 'checkbox'}), 'Also reset that usage, and end any grant there')),
  ],
  describe: () => {
    if (!$('also-reset')?.checked) return {done: 'Penalties lifted for', requests: [['unban', {key, quotas}]]};
    // A reset lifts the ban in the same step, so no request can earn a new one in between.
    const others = quotas.filter(quota => !usedUp.some(used => where(used) === where(quota)));
    return {
      done: 'Penalties lifted and usage reset for',
      requests: [['reset', {key, quotas: usedUp}], others.length > 0 && ['unban', {key, quotas: others}]].filter(Boolean),
    };
  },
});

// askSimply is for a change that has nothing to fill in.
const askSimply = (name, {verb, confirm, explanation, ...rest}) => target => ask({
  title: `${verb} under ${places(target.quotas)}`, key: target.key, confirm,
  body: [el('p', explanation)],
  describe: () => ({...rest, requests: [[name, target]]}),
});

actions.reset = askSimply('reset', {
  verb: 'Reset usage', confirm: 'Reset', done: 'Usage reset for',
  explanation: 'The caller gets their whole quota back. This also ends any ban, and any extra units that were granted. It cannot be undone.',
});

actions.resume = askSimply('resume', {
  verb: 'End the pause', confirm: 'End pause', done: 'Pause ended for',
  explanation: 'Requests can go on at once. If a third party asked for the pause, it may refuse them again.',
});

actions.unboost = askSimply('unboost', {
  verb: 'End the boost', confirm: 'End boost', done: 'Boost ended for',
  explanation: 'The usual limits apply at once. Usage stays, so a caller who is over them has to wait.',
});

actions.ban = ({key, rules}) => ask({
  title: 'Add a ban', key, confirm: 'Ban',
  body: [
    selectField('Rule', 'ban-rule', [['', 'Every rule'], ...rules.map(rule => [rule, rule])]),
    selectField('Length', 'ban-duration', [...lengths, ['forever', 'Permanent']]),
  ],
  describe: () => ({done: 'Ban recorded for', requests: [['ban', {key, rule: $('ban-rule').value, ...termOf($('ban-duration').value)}]]}),
});

actions.boost = ({target, boost}) => ask({
  title: `Boost the limits under ${where(target)}`, key: target.key, confirm: 'Boost',
  body: [
    el('p', 'This multiplies each of their limits there for a while. Of a soft limit, it raises only the cap.', boost && ` It replaces the boost of ×${boost}.`),
    numberField('Multiply by', 'boost-factor', {min: 1.001, max: 1000, step: 'any', value: boost ?? 2}),
    selectField('Length', 'boost-duration', lengths),
  ],
  describe: () => {
    const factor = $('boost-factor').valueAsNumber, term = termOf($('boost-duration').value);
    return {done: `Limits boosted ×${factor} until ${date(term.until)} for`, requests: [['boost', {...target, factor, ...term}]]};
  },
});

actions.grant = ({target, granted}) => ask({
  title: `Grant extra units under ${where(target)}`, key: target.key, confirm: 'Grant',
  body: [
    el('p', 'They are added to the quota of the current day, week or month, and lapse when it ends.', granted > 0 && ` The total granted so far is ${number(granted)}.`),
    unsettledNote('grant', target),
    numberField('Units', 'grant-units', {min: 1, max: 1e15, step: 1}),
  ],
  describe: () => ({done: 'Units granted to', ...grantChange('grant', target, $('grant-units').valueAsNumber, granted)}),
});

actions.revoke = ({target, granted}) => ask({
  title: `Take back granted units under ${where(target)}`, key: target.key, confirm: 'Take back',
  body: [
    el('p', `The total granted so far is ${number(granted)}. What the caller has used stays used.`),
    unsettledNote('revoke', target),
    numberField('Units to take back', 'revoke-units', {min: 1, max: granted, step: 1, value: granted}),
  ],
  describe: () => ({done: 'Units taken back from', ...grantChange('revoke', target, $('revoke-units').valueAsNumber, granted)}),
});

// unsettledGrant returns this page's last such change to the quota, if that may or may not have been made.
const unsettledGrant = (name, target) => changes.find(change => {
  const [[sentName, body]] = change.requests;
  return sentName === name && body.key === target.key && where(body) === where(target) && (change.saving || (change.inDoubt && canRetry(change)));
});

const unitsOf = change => change.requests[0][1].units;

function unsettledNote(name, target) {
  const earlier = unsettledGrant(name, target);
  return earlier && notice('warn', el('p', `Your change of ${count(unitsOf(earlier), 'unit')} is not confirmed. `,
    'The same number here tries that one again. For as many on top of it, dismiss its notice first.'));
}

// grantChange starts from the total that staff have seen, unless it is the second try that unsettledNote has offered.
function grantChange(name, target, units, granted) {
  const earlier = unsettledGrant(name, target);
  if (earlier && unitsOf(earlier) === units) return {id: earlier.id, requests: earlier.requests, inDoubt: earlier.inDoubt};
  return {requests: [[name, {...target, units, old_total: granted}]]};
}

