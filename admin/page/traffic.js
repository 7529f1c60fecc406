// What all instances have seen: top callers, and a chart for each rule.

function loadTop() {
  const draw = top => {
    show('top-gaps', gapNotice('These lists may be incomplete.', top.gaps));
    show('most-refused', list(top.most_refused.map(quota => topRow(quota, `${number(quota.total.refused)} refused`)), top.gaps ? 'None that this instance knows of.' : 'Nobody was refused.'));
    show('heaviest', list(top.heaviest.map(quota => topRow(quota, weightOf(quota.total))), top.gaps ? 'None that this instance knows of.' : 'No requests.'));
  };
  const drawError = error => ['most-refused', 'heaviest'].forEach(id => show(id, list([], error.message)));
  return load('top', get('top', {rule: $('top-rule').value}), draw, drawError);
}

function weightOf({admitted, units, refused}) {
  if ($('top-rule').value && units > admitted) return count(units, 'unit') + (refused ? `, ${number(refused)} refused` : '');
  return count(admitted + refused, 'request');
}

function topRow(quota, figure) {
  const shareUsed = limit => limit.used / allowanceOf(limit) || 0;
  const [fullest] = [...quota.limits].sort((a, b) => shareUsed(b) - shareUsed(a));
  const state = quota.unchecked ?? (quota.reason ? el('span.bad', reason(quota.reason))
    : quota.lookup_error ? 'their limits could not be looked up'
    : fullest ? `${number(fullest.used)} of ${number(allowanceOf(fullest))} used` : 'unlimited');
  return el('li',
    el('div', keyLink(quota.key), el('div.small.muted', `${where(quota)}: `, state, quota.quotas > 1 && `; and ${count(quota.quotas - 1, 'other quota')}`)),
    el('span.figure', figure));
}

const chartSeries = rule => [
  ['admitted', rule === failedAuthRule ? 'wrong credentials' : 'admitted', 'good'],
  ['refused', 'refused', 'bad'],
  ['shadow_refused', 'would be refused (shadow)', 'warn'],
];

// chartCard stacks refusals on admissions. Shadow refusals were admitted, so they are drawn over those.
function chartCard(rule, {step, gaps}) {
  const sum = counts => counts.reduce((a, b) => a + b);
  const steps = rule.admitted.length;
  const passed = i => Math.max(rule.admitted[i], rule.shadow_refused[i]);
  const peak = Math.max(...rule.refused.map((refused, i) => refused + passed(i)));
  if (!peak) return el('div.card', el('h3', rule.rule), el('div.small.muted', gaps ? 'No requests that this instance knows of.' : 'No requests.'));

  const bar = (i, from, height, tone) => height > 0 && svg('rect', {class: tone, x: i, width: 0.85, y: peak - from - height, height});
  const bars = rule.refused.map((refused, i) =>
    [bar(i, 0, rule.admitted[i], 'good'), bar(i, 0, rule.shadow_refused[i], 'warn'), bar(i, passed(i), refused, 'bad')]);
  return el('div.card', el('h3', rule.rule),
    el('div.legend.small', chartSeries(rule.rule).map(([field, label, tone]) => sum(rule[field]) > 0 && el(`span.${tone}`, `■ ${number(sum(rule[field]))} ${label}`))),
    svg('svg', {class: 'chart', viewBox: `0 0 ${steps} ${peak}`, preserveAspectRatio: 'none', 'aria-hidden': true}, bars),
    el('div.axis.small.muted', el('span', `−${steps * step / 60} min`), el('span', `peak ${number(peak)} in ${step} s`), el('span', 'now')));
}

