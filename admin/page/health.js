// The overview: which instances are running, and how the store is.

const nodeName = node => node.name || 'store';
const isDown = node => node.down_since || node.error;

function loadOverview() {
  return load('alerts', get('overview'), overview => {
    clockOffset = overview.now + 0.5 - Date.now() / 1000;
    show('user', overview.user && `Signed in as ${overview.user}`);
    show('alerts', alerts(overview));
    show('top-rule', options([['', 'Every rule'], ...overview.rules.map(({rule}) => [rule, rule])]));
    show('chart-gaps', gapNotice('These charts may be incomplete.', overview.gaps));
    show('charts', overview.rules.map(rule => chartCard(rule, overview)));
    show('instances', list(overview.instances.map(instanceRow)));
    show('nodes', list(overview.nodes.map(nodeRow)));
    ledgerHealth = overview.ledger;
    drawLedger();
  }, error => show('alerts', notice('bad', el('p', error.message, ' What you see may be out of date.'))));
}

function instanceRow(instance) {
  const activity = instance.active_at ? `Last request ${ago(instance.active_at)}` : 'No requests yet';
  return el('li',
    el('div', el('span.key', instance.host), instance.this && el('span.muted', ' (this one)'),
      el('div.small.muted', `version ${instance.version}, process ${instance.pid}`)),
    instance.silent_at ? el('span.warn', `Stopped reporting ${ago(instance.silent_at)}`) : el('span.muted', activity));
}

function nodeRow(node) {
  const trouble = node.refuses ? `It ${node.refuses}` : node.down_since ? `Down since ${date(node.down_since)}` : 'Not answering';
  return el('li', el('span.key', nodeName(node)), isDown(node) ? el('span.bad', trouble) : el('span.good.figure', 'Up'));
}

const alerts = ({nodes, index}) => [
  groupBy(nodes.filter(isDown), node => node.refuses).map(([refuses, down]) => storeAlert(refuses, down, nodes.length)),
  index?.error && notice('warn', el('p', el('b', 'New bans may be missing from the list. '), 'They still apply.'), technicalDetails([index.error], 'index')),
  index?.missed && notice('warn', el('p', `This instance could not add ${count(index.missed, 'ban')} to the list: the key was too long, or too many came at once. They still apply.`)),
];

// storeAlert is about the servers that refuse writes for one reason, or that are silent.
function storeAlert(refuses, down, servers) {
  const names = down.map(nodeName).join(', ');
  const headline = refuses ? `${servers > 1 ? 'Part of the store' : 'The store'} ${refuses}. `
    : servers > 1 ? `${down.length} of the store's ${servers} servers cannot be reached. ` : 'The store is down. ';
  return notice('bad', el('p', el('b', headline), refuses ? `Writes are refused by ${names}. ` : `No answer from ${names}. `,
    `${down.length < servers ? 'For the callers kept there, figures' : 'Figures'} are local to this instance, and changes cannot be saved.`));
}

