// The ledger: downloading a month's usage, and one caller's earlier periods.

const monthsOffered = 14;

let ledgerHealth; // from the last overview; undefined without a ledger

function drawLedger() {
  $('ledger').hidden = !ledgerHealth;
  show('ledger-health', ledgerHealth && ledgerNotices(ledgerHealth));
  show('ledger-form', ledgerHealth && !shownCaller() && [
    el('select', {id: 'month', ariaLabel: 'Month'}, options([['', 'Running periods'], ...recentMonths()])),
    button('Download CSV', 'download')]);
}

const ledgerNotices = ({error, late, dropped}) => [
  error && notice('bad', el('p', el('b', 'The ledger cannot be read. '), 'Requests are not affected.'), technicalDetails([error], 'ledger')),
  late && notice('warn', el('p', el('b', 'The ledger is behind. '), `A download now lacks the latest usage of up to ${count(late, 'caller')}.`)),
  dropped && notice('warn', el('p', el('b', 'The ledger may lack some usage. '),
    `It fell so far behind that ${count(dropped, 'update')} had to be dropped. Each is made up for at that caller's next request.`)),
];

function recentMonths() {
  const latest = new Date((serverNow() + 14 * 3600) * 1000); // in the zone that is furthest ahead
  return Array.from({length: monthsOffered}, (_, i) => {
    const first = new Date(Date.UTC(latest.getUTCFullYear(), latest.getUTCMonth() - i));
    return [first.toISOString().slice(0, 7), first.toLocaleString('en', {month: 'long', year: 'numeric', timeZone: 'UTC'})];
  });
}

let isDownloading = false;

// The file is saved only once all of it has come, so that nobody bills from a part.
actions.download = async () => {
  if (isDownloading) return;
  isDownloading = true;
  const month = $('month').value, name = `usage-${month || 'running'}.csv`;
  show('download', notice('muted', el('p', 'Downloading…')));
  try {
    const address = URL.createObjectURL(await getFile('usage', {format: 'csv', ...month && {month}}));
    el('a', {href: address, download: name}).click();
    setTimeout(() => URL.revokeObjectURL(address), 60000);
    show('download', notice('good', el('p', `Downloaded ${name}.`)));
  } catch (error) {
    show('download', notice('bad', el('p', el('b', 'Nothing was downloaded. '), error.message)));
  }
  isDownloading = false;
};

function loadPeriods(key) {
  const section = (...children) => el('section', el('div.heading', el('h2', 'Earlier periods')), ...children);
  const draw = ({periods, more}) => show('periods', periods.length > 0 &&
    section(list(periods.map(periodRow)), more && el('p.small.muted', 'Still earlier ones are in the download of their month.')));
  const drawError = error => show('periods', error.status !== 501 && section(notice('warn', el('p', error.message))));
  return load('periods', get('periods', {key}), draw, drawError);
}

function periodRow({rule, tier, start, end, used, included, granted = 0, overage}) {
  const zone = start.slice(19).replace('Z', ''); // The times are those of the limit's own zone.
  const details = present([rule, `from ${start.slice(11, 16)} UTC${zone}`, tier && `tier ${tier}`, granted && `includes ${number(granted)} granted`]);
  return el('li',
    el('div', `${start.slice(0, 10)} to ${end.slice(0, 10)}`,
      el('div.small.muted', details.join(', ') + '.', overage && el('b.warn', ` Overage: ${number(overage)}.`))),
    el('span.figure', `${number(used)} of ${number(included + granted)}`));
}

