// What this instance has seen: top callers, a chart for each rule, and the store's health.

function loadTop() {
  const draw = top => {
    show('most-refused', list(top.most_refused.map(quota => topRow(quota, `${number(quota.total.refused)} refused`)), 'Nobody was refused.'));
    show('heaviest', list(top.heaviest.map(quota => topRow(quota, weightOf(quota.total))), 'No requests.'));
  };
  const drawError = error => ['most-refused', 'heaviest'].forEach(id => show(id, list([], error.message)));
  return load('top', get('top', {rule: $('top-rule').value}), draw, drawError);
}

function weightOf({admitted, units, refused}) {
  if ($('top-rule').value && units > admitted) return count(units, 'unit') + (refused ? `, ${number(refused)} refused` : '');
  return count(admitted + refused, 'request');
}

function topRow(quota, figure) {
  const shareUsed = limit => limit.used / limit.limit || 0;
  const [fullest] = [...quota.limits].sort((a, b) => shareUsed(b) - shareUsed(a));
  const state = quota.unchecked ?? (quota.reason ? el('span.bad', reason(quota.reason))
    : fullest ? `${number(fullest.used)} of ${rate(fullest.rate)} used` : 'unlimited');
  return el('li',
    el('div', keyLink(quota.key), el('div.small.muted', `${where(quota)}: `, state, quota.quotas > 1 && `; and ${count(quota.quotas - 1, 'other quota')}`)),
    el('span.figure', figure));
}

const nodeName = node => node.name || 'store';
const isDown = node => node.down_since || node.error;

function loadOverview() {
  return load('alerts', get('overview'), overview => {
    clockOffset = overview.now + 0.5 - Date.now() / 1000;
    show('user', overview.user && `Signed in as ${overview.user}`);
    show('alerts', alerts(overview));
    show('top-rule', options([['', 'Every rule'], ...overview.rules.map(({rule}) => [rule, rule])]));
    show('charts', overview.rules.map(rule => chartCard(rule, overview.step)));
    show('nodes', list(overview.nodes.map(node => el('li', el('span.key', nodeName(node)),
      isDown(node) ? el('span.bad', node.down_since ? `Down since ${date(node.down_since)}` : 'Not answering') : el('span.good.figure', 'Up')))));
  }, error => show('alerts', notice('bad', el('p', error.message, ' What you see may be out of date.'))));
}

function alerts({nodes, index}) {
  const down = nodes.filter(isDown);
  return [
    down.length > 0 && notice('bad', el('p', el('b', nodes.length > 1 ? `${down.length} of the store's ${nodes.length} servers cannot be reached. ` : 'The store is down. '),
      `No answer from ${down.map(nodeName).join(', ')}. `,
      `${down.length < nodes.length ? 'For the callers kept there, figures' : 'Figures'} are local to this instance, and changes cannot be saved.`)),
    index?.error && notice('warn', el('p', el('b', 'New bans may be missing from the list. '), 'They still apply.'), technicalDetails([index.error], 'index')),
    index?.missed && notice('warn', el('p', `This instance could not add ${count(index.missed, 'ban')} to the list: the key was too long, or too many came at once. They still apply.`)),
  ];
}

const chartSeries = rule => [
  ['admitted', rule === failedAuthRule ? 'wrong credentials' : 'admitted', 'good'],
  ['refused', 'refused', 'bad'],
  ['shadow_refused', 'would be refused (shadow)', 'warn'],
];

// chartCard stacks refusals on admissions. Shadow refusals were admitted, so they are drawn over those.
function chartCard(rule, step) {
  const sum = counts => counts.reduce((a, b) => a + b);
  const steps = rule.admitted.length;
  const passed = i => Math.max(rule.admitted[i], rule.shadow_refused[i]);
  const peak = Math.max(...rule.refused.map((refused, i) => refused + passed(i)));
  if (!peak) return el('div.card', el('h3', rule.rule), el('div.small.muted', 'No requests.'));

  const bar = (i, from, height, tone) => height > 0 && svg('rect', {class: tone, x: i, width: 0.85, y: peak - from - height, height});
  const bars = rule.refused.map((refused, i) =>
    [bar(i, 0, rule.admitted[i], 'good'), bar(i, 0, rule.shadow_refused[i], 'warn'), bar(i, passed(i), refused, 'bad')]);
  return el('div.card', el('h3', rule.rule),
    el('div.legend.small', chartSeries(rule.rule).map(([field, label, tone]) => sum(rule[field]) > 0 && el(`span.${tone}`, `■ ${number(sum(rule[field]))} ${label}`))),
    svg('svg', {class: 'chart', viewBox: `0 0 ${steps} ${peak}`, preserveAspectRatio: 'none', 'aria-hidden': true}, bars),
    el('div.axis.small.muted', el('span', `−${steps * step / 60} min`), el('span', `peak ${number(peak)} in ${step} s`), el('span', 'now')));
}

