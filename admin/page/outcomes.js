// Sending a change, and saying what came of it: done, not done or not confirmed.
//
// A change has a key, a title, a sentence for when it is done, and requests, each a name and a body.
// Each try at it carries the same id, by which any instance knows not to apply it twice.

const maxOutcomes = 5;

let changes = []; // those that are shown, the latest first

const newId = () => crypto.getRandomValues(new BigUint64Array(2)).join('-');

// A change that is under way or in doubt stays on the page, wherever staff go next.
function clearOutcomes() {
  changes = changes.filter(change => change.saving || change.inDoubt);
  drawOutcomes();
}

// The kinds of change that a later one would undo, or be undone by, if they were tried again after it.
const rivals = [['ban', 'unban', 'reset'], ['grant', 'revoke', 'reset'], ['boost', 'unboost'], ['resume']];

// supersedes reports whether staff have decided anew about something that the earlier change was for.
function supersedes(change, earlier) {
  const quotasOf = body => body.quotas ?? [body];
  const overlap = (a, b) => !a.rule || !b.rule || (a.rule === b.rule && (a.route === undefined || b.route === undefined || a.route === b.route));
  return change.key === earlier.key && change.requests.some(([name, body]) => earlier.requests.some(([earlierName, earlierBody]) =>
    rivals.some(names => names.includes(name) && names.includes(earlierName)) &&
    quotasOf(body).some(a => quotasOf(earlierBody).some(b => overlap(a, b)))));
}

// startChange makes a change, or tries it again if it has an id.
async function startChange(change) {
  Object.assign(change, {id: change.id ?? newId(), saving: true});
  for (const earlier of changes) earlier.superseded ||= earlier.id !== change.id && supersedes(change, earlier);
  changes = [change, ...changes.filter(other => other.id !== change.id && !other.superseded)].slice(0, maxOutcomes);
  clearOutcomes();

  const results = [];
  for (const [name, body] of change.requests) results.push(...await resultsOf(name, {...body, id: change.id}));
  // A try that changes nothing does not tell what became of an earlier one.
  const failed = results.some(result => result.outcome !== 'done');
  const inDoubt = results.some(result => result.outcome === 'not_confirmed') || (change.inDoubt && failed);
  Object.assign(change, {results, failed, inDoubt, saving: false});
  if (!changes.some(other => other.id === change.id) && !change.superseded) changes.unshift(change);
  drawOutcomes();
  refresh();
}

async function resultsOf(name, body) {
  try {
    return (await post(name, body)).results;
  } catch (error) {
    if (error.status === 403) forbidden.add(name);
    if (error.results) return error.results.map(result => ({...result, final: result.final || error.status !== 503}));
    if (error.status >= 400 && error.status < 500) return [{outcome: 'not_done', error: error.message, final: true}];
    return [{outcome: 'not_confirmed', error: 'No answer came from the server, so it may or may not have made the change.'}];
  }
}

// The button that started a change is often gone after it, so the focus moves to the outcome.
function focusOutcome() {
  if (!$('dialog').open) $('outcome').focus();
}

const canRetry = change => change.results.some(result => result.outcome !== 'done' && !result.final);

const drawOutcomes = () => show('outcome', changes.map(outcomeNotice));

function outcomeNotice(change) {
  const {id, key, title, results} = change;
  if (change.saving) return notice('muted', el('p', el('b', 'Saving… '), `${title} for `, keyLink(key)));
  if (!change.failed) return doneNotice(change);

  const made = results.filter(result => result.outcome === 'done');
  const failures = results.filter(result => result.outcome !== 'done');
  const verdict = change.inDoubt ? 'Not confirmed. ' : made.length ? 'Not done in full. ' : 'Not done. ';
  const details = [...new Set(present(failures.map(result => result.detail)))];
  return notice(change.inDoubt ? 'warn' : 'bad',
    el('p', el('b', verdict), `${title} for `, keyLink(key), '.', !change.inDoubt && !made.length && ' Nothing has changed.'),
    made.length > 0 && el('p', `It was done under ${places(made)}.`),
    groupBy(failures, result => result.error).map(([error, group]) => el('p', results.length > 1 && group[0].rule && `${places(group)}: `, error)),
    change.inDoubt && failures.every(result => result.outcome === 'not_done') && el('p', 'This try changed nothing, but the earlier one may have.'),
    change.inDoubt && canRetry(change) && el('p', 'Trying again is safe: it will not be applied twice.'),
    technicalDetails(details.slice(0, 3), `change-${id}`),
    el('div.row', canRetry(change) && button('Try again', 'retry', {id}, 'button.primary'), button('Dismiss', 'dismiss', {id})));
}

function doneNotice({key, done, results}) {
  const warnings = groupBy(results.filter(result => result.warning), result => result.warning);
  const usedUp = results.filter(result => result.used_up);
  const total = results[0].new_total;
  return notice(warnings.length ? 'warn' : 'good',
    el('p', el('b', 'Done. '), done, ' ', keyLink(key), '.', total !== undefined && ` The total granted in this period is now ${number(total)}.`),
    results.every(result => result.repeat) && el('p.small', 'The earlier try had worked, so this one changed nothing.'),
    warnings.map(([warning, group]) => el('p', el('b', places(group), ': '), warning)),
    usedUp.length > 0 && el('div.row', changeButton('Reset usage', 'reset', {key, quotas: usedUp.map(nameOf)})));
}

actions.retry = async ({id}) => {
  const change = changes.find(change => change.id === id);
  if (!change || change.saving) return;
  focusOutcome();
  await startChange(change);
};

actions.dismiss = ({id}) => {
  changes = changes.filter(change => change.id !== id);
  drawOutcomes();
  $('query').focus();
};

