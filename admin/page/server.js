// Talking to the handler, which lives at the page's own address.

const base = location.origin + location.pathname.replace(/\/?$/, '/');

async function send(path, options, seconds) {
  try {
    return await fetch(base + path, {...options, signal: AbortSignal.timeout(seconds * 1000)});
  } catch {
    throw new Error('The server cannot be reached.');
  }
}

const jsonOf = response => response.json().catch(() => null);

// call returns the answer's JSON, or throws an error whose message can be shown.
async function call(path, options) {
  const response = await send(path, options, 20);
  const answer = await jsonOf(response);
  if (response.ok && answer) return answer;
  throw errorOf(response, answer);
}

// getFile returns a whole CSV file, or throws as call does.
async function getFile(name, query) {
  const response = await send(`${name}?${new URLSearchParams(query)}`, {}, 3600);
  if (!response.ok || !response.headers.get('Content-Type')?.startsWith('text/csv')) throw errorOf(response, await jsonOf(response));
  return response.blob().catch(() => Promise.reject(new Error('The file was cut short. Try again.')));
}

function errorOf(response, answer) {
  if (response.status === 401 || response.redirected) {
    return Object.assign(new Error('You are no longer signed in, or may not do this. Reload the page.'), {status: 401});
  }
  const message = typeof answer?.error === 'string' ? answer.error : `The server answered with status ${response.status}.`;
  return Object.assign(new Error(message.replace(/^./, first => first.toUpperCase())), {status: response.status, results: answer?.results});
}

const get = (name, query = {}) => call(`${name}?${new URLSearchParams(query)}`);
const post = (name, body) => call(name, {method: 'POST', headers: {'Content-Type': 'application/json'}, body: JSON.stringify(body)});

const latestLoad = {};

// load fetches one part of the page, and draws it unless a later load of that part has begun.
async function load(part, answer, draw, drawError = error => show(part, notice('bad', el('p', error.message)))) {
  const mine = latestLoad[part] = Symbol();
  const [settled] = await Promise.allSettled([answer]);
  if (latestLoad[part] !== mine) return;
  if (settled.status === 'fulfilled') draw(settled.value);
  else drawError(settled.reason);
}

