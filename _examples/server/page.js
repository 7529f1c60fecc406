// This file talks to the server and keeps the page up to date.
//
// The count comes only from /quota, which is asked one call at a time, so replies that are slow or out of order cannot
// set it back. The browser's date may be wrong and is never read: waits use the server's clock and elapsed time.

const pollPauseMs = 1000;
const patienceMs = 4000; // A poll that takes this much longer than the last one marks the server as unreachable.
const timeoutMs = 15000; // Any request is given up after this long.
const maxSending = 12;
const maxLogLines = 12;

const $ = id => document.getElementById(id);

// An account's refusal is null, or its cost and the server's time at which it ends, in Unix seconds.
const accounts = [...$('account').options].map(option => ({key: option.value, refusal: load(option.value), log: []}));
const selectedAccount = () => accounts[$('account').selectedIndex];

let quotaReply = null; // This is always about the selected account.
let unreachable = false;
let polling = new AbortController();
let sending = 0;
let sentSincePoll = false;
let endPause = () => {};

// A browser may forbid storage. The page then works, but forgets at a reload.
function load(name) {
  try {
    return JSON.parse(sessionStorage.getItem(name));
  } catch {
    return null;
  }
}

function save(name, value) {
  try {
    sessionStorage.setItem(name, JSON.stringify(value));
  } catch {
    // See load.
  }
}

function setRefusal(account, refusal) {
  account.refusal = refusal;
  save(account.key, refusal);
}

// get returns the reply, or null if none came. The body is empty unless it is JSON.
async function get(path, account, ...signals) {
  const startedAt = performance.now();
  const signal = AbortSignal.any([AbortSignal.timeout(timeoutMs), ...signals]);
  try {
    const response = await fetch(path, {headers: {'X-API-Key': account.key}, cache: 'no-store', signal});
    const isJSON = response.headers.get('Content-Type')?.includes('json');
    return {
      status: response.status,
      body: (isJSON && await response.json()) || {},
      retryAfter: Number(response.headers.get('Retry-After')),
      serverTime: Date.parse(response.headers.get('Date')) / 1000,
      arrivedAt: performance.now(),
      tookMs: performance.now() - startedAt,
    };
  } catch {
    return null;
  }
}

// restartPolling drops what was known, because it is about another account, or from before the tab was hidden.
function restartPolling() {
  polling.abort();
  polling = new AbortController();
  quotaReply = null;
  draw();
  drawLog();
  if (!document.hidden) pollUntil(polling.signal, selectedAccount());
}

async function pollUntil(stopped, account) {
  while (!stopped.aborted) {
    sentSincePoll = false;
    await poll(stopped, account);
    if (!sentSincePoll && !stopped.aborted) await pause();
  }
}

function pause() {
  return new Promise(resolve => {
    endPause = resolve;
    setTimeout(resolve, pollPauseMs);
  });
}

async function poll(stopped, account) {
  const refusalBefore = account.refusal;
  // A suspended server accepts the connection and says nothing. The page reports that early, and goes on listening.
  const overdue = setTimeout(() => { unreachable = true; }, patienceMs + (quotaReply?.tookMs ?? 0));
  const reply = await get('/quota', account, stopped);
  clearTimeout(overdue);
  if (stopped.aborted) return;

  quotaReply = reply;
  unreachable = !reply;
  // A refusal that came while this poll was under way may be newer than the quota in it.
  const sameRefusal = refusalBefore && account.refusal === refusalBefore;
  if (sameRefusal && reply && isQuota(reply) && hasRoom(reply.body, refusalBefore.cost)) setRefusal(account, null);
  draw();
  if (reply && account.refusal?.cost > 1) await updateExportWait(stopped, account);
}

// updateExportWait asks again how long an export has to wait, since requests from elsewhere make that longer.
async function updateExportWait(stopped, account) {
  const refusal = account.refusal;
  const reply = await get('/quota/export', account, stopped, AbortSignal.timeout(patienceMs));
  if (account.refusal !== refusal || !reply || !isQuota(reply) || !reply.body.retry_after) return;
  refusal.endsAt = reply.serverTime + reply.body.retry_after;
  setRefusal(account, refusal);
}

async function send(path, cost) {
  const account = selectedAccount();
  if (sending >= maxSending) {
    addToLog(account, `GET ${path} was not sent: ${maxSending} requests are waiting`, false);
    return;
  }
  const refusalBefore = account.refusal;
  sending++;
  draw();
  const reply = await get(path, account);
  sending--;

  const admitted = reply?.status === 200;
  if (['limit_exceeded', 'cost_exceeds_limit'].includes(reply?.body.reason)) {
    // Other refusals, such as a ban, need no remembering: /quota reports them.
    setRefusal(account, {cost, endsAt: reply.retryAfter ? reply.serverTime + reply.retryAfter : null});
  } else if (admitted && account.refusal === refusalBefore) {
    // This request used quota, so the wait in an earlier refusal no longer holds.
    setRefusal(account, null);
  }
  addToLog(account, reply ? logText(path, reply) : `GET ${path} got no reply`, admitted);
  draw();
  sentSincePoll = true;
  endPause();
}

function addToLog(account, text, admitted) {
  const line = document.createElement('li');
  line.textContent = text;
  line.className = admitted ? '' : 'refused';
  account.log = [line, ...account.log].slice(0, maxLogLines);
  drawLog();
}

function drawLog() {
  $('log').replaceChildren(...selectedAccount().log);
}

function currentView() {
  if (unreachable) return unreachableView;
  if (!quotaReply) return loadingView;
  const age = Math.floor((performance.now() - quotaReply.arrivedAt) / 1000);
  return viewOf(quotaReply, age, selectedAccount().refusal);
}

function draw() {
  const view = currentView();
  setText('count', view.count);
  setText('detail', view.detail ?? '');
  setText('message', view.message ?? '');
  setText('countdown', view.wait > 0 ? ` Try again in ${durationText(view.wait)}.` : '');
  setText('pending', pendingText(sending));
  $('bar').max = view.limit || 1;
  $('bar').value = view.left ?? 0;
}

// Writing the same text again would undo the user's selection, and make a screen reader repeat it.
function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

$('hello').onclick = () => send('/api/hello', 1);
$('export').onclick = () => send('/api/export', 10);
$('account').onchange = () => {
  save('account', selectedAccount().key);
  restartPolling();
};
document.onvisibilitychange = restartPolling;

$('account').selectedIndex = Math.max(accounts.findIndex(account => account.key === load('account')), 0);
setInterval(draw, 200);
restartPolling();
