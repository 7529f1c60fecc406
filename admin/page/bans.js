// The list of who is banned or demoted.

let cursors = ['']; // where each page starts, up to the one that is shown

// A search reads the whole index, so the longer one takes, the later the timer repeats it.
const searchDueAt = {};
const isSearchDue = part => performance.now() >= (searchDueAt[part] ?? 0);

async function searchBans(part, query) {
  const start = performance.now();
  searchDueAt[part] = Infinity;
  try {
    return await get('bans', {...query, by: 'caller', limit: 20});
  } finally {
    searchDueAt[part] = start + 20 * (performance.now() - start);
  }
}

function loadBans() {
  const filter = $('filter').value.trim();
  const draw = page => {
    if (!page.bans.length && !page.next && cursors.length > 1) return actions.previous(); // Its last ban was lifted.
    const ifEmpty = page.next ? 'None so far. Press Next to search further.' : filter ? 'No banned caller matches.' : 'Nobody is banned or slowed down.';
    const rows = banRows(page.bans);
    const isWhole = !page.next && cursors.length === 1;
    const callers = isWhole ? {count: rows.length} : page.callers;
    show('ban-count', callers?.count > 0 && (callers.more ? 'at least ' : '') + count(callers.count, 'caller'));
    show('bans', list(rows, ifEmpty));
    show('pager', (page.next || cursors.length > 1) && [
      Object.assign(button('Previous', 'previous'), {disabled: cursors.length === 1}),
      el('span.muted', `Page ${cursors.length}`),
      Object.assign(button('Next', 'next', {after: page.next}), {disabled: !page.next})]);
  };
  const drawError = error => {
    const noIndex = error.status === 501;
    $('filter').hidden = noIndex;
    show('ban-count');
    show('pager');
    show('bans', notice(noIndex ? 'muted' : 'bad', el('p', error.message)));
  };
  return load('bans', searchBans('bans', {q: filter, after: cursors.at(-1)}), draw, drawError);
}

actions.next = ({after}) => {
  if (after !== cursors.at(-1)) cursors.push(after); // A double click turns one page.
  loadBans();
};

actions.previous = () => {
  if (cursors.length > 1) cursors.pop();
  loadBans();
};

// banRows has one row for each caller. In it, each penalty that differs has a button of its own.
function banRows(bans) {
  return groupBy(bans, ban => ban.key).map(([key, theirs]) => {
    const penalties = groupBy(theirs, describePenalty);
    const describe = ([text, group]) => el('div.small.muted', `${places(group)}: ${text}`);
    if (penalties.length === 1) return el('li', el('div', keyLink(key), describe(penalties[0])), liftButton('Lift', theirs));
    return el('li.stacked',
      el('div.spread', keyLink(key), liftButton('Lift all', theirs)),
      penalties.map(penalty => el('div.spread', describe(penalty), liftButton('Lift', penalty[1]))));
  });
}

function describePenalty(ban) {
  if (ban.unlimited) return `penalty ${until(ban.until)}, with no effect while the caller is unlimited`;
  if (ban.unchecked && ban.until) return `listed ${until(ban.until)}, but not confirmed: ${ban.unchecked}`;
  return ban.banned_until ? `banned ${banTerms(ban)}` : `slowed down ${until(ban.demoted_until)}`;
}

