// Wiring. The caller's key is in the address after #, so that a page can be linked to and stays out of access logs.

const shownCaller = () => new URLSearchParams(location.hash.slice(1)).get('key');

// The timer sets search to false, which leaves out a search of the index that is not due.
function refresh({search} = {search: true}) {
  if (shownCaller()) return loadCaller(shownCaller(), {search});
  return Promise.all([loadTop(), (search || !$('filter').value.trim() || isSearchDue('bans')) && loadBans()]);
}

// The application is asked once. Until it has answered, the page has no buttons.
let rightsKnown = false;
async function loadRights() {
  if (rightsKnown) return;
  try {
    canChange = (await get('rights')).can_change;
  } catch (error) {
    if (error.status !== 403 && error.status !== 404) return; // The timer asks again.
    canChange = true; // The application lets only certain paths through, so each change has to find out for itself.
  }
  rightsKnown = true;
  show('rights', !canChange && '(read-only)');
}

// Each round waits for the last, so a slow server is not asked more and more.
async function repeat(seconds, work) {
  for (;;) {
    await new Promise(resolve => setTimeout(resolve, seconds * 1000));
    if (!document.hidden) await work();
  }
}

function navigate() {
  const key = shownCaller();
  $('home').hidden = Boolean(key);
  $('caller-view').hidden = !key;
  $('query').value = key ?? '';
  $('dialog').close();
  delete latestLoad.related;
  delete latestLoad.periods;
  clearOutcomes();
  show('related');
  show('periods');
  drawLedger();
  show('caller', key && el('p.muted', 'Looking…'));
  scrollTo(0, 0);
  return refresh();
}

addEventListener('hashchange', navigate);

addEventListener('click', event => {
  const {action, about} = event.target.closest('button')?.dataset ?? {};
  if (action) actions[action](JSON.parse(about));
});

$('search').addEventListener('submit', event => {
  event.preventDefault();
  const text = $('query').value.trim();
  loadOverview();
  if (text === shownCaller()) refresh();
  else if (text) location.hash = callerAddress(text);
});

let filterTimer;
$('filter').addEventListener('input', () => {
  clearTimeout(filterTimer);
  filterTimer = setTimeout(() => {
    cursors = [''];
    loadBans();
  }, 300);
});

$('top-rule').addEventListener('change', loadTop);
$('cancel').addEventListener('click', () => $('dialog').close());
$('dialog-form').addEventListener('submit', event => {
  event.preventDefault();
  if (!$('confirm').disabled) submitDialog();
});

// The store's health has a timer of its own, so that a slow look-up or an open dialog does not delay the news.
loadOverview().then(() => repeat(3, loadOverview));
await loadRights();
await navigate();
repeat(5, async () => {
  await loadRights();
  if (!$('dialog').open) await refresh({search: false});
});
