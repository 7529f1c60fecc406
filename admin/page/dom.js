// Building the page. Strings only ever become text nodes, so a key cannot become markup.

const $ = id => document.getElementById(id);

// Children may be nested in arrays, and those that are false, empty or missing are left out.
const present = children => children.flat(Infinity).filter(Boolean);

// el('p.muted', {title: 'x'}, 'text', child) makes an element. The properties are optional.
function el(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...present(children));
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

// show replaces what is in an element. It keeps the nodes that have not changed, so that a refresh
// does not take away a selection. If the control with the focus has moved, the focus follows it.
function show(id, ...children) {
  const focused = document.activeElement;
  patch($(id), present(children).map(child => child instanceof Node ? child : new Text(child)));
  if (!focused || focused.isConnected) return;
  const controls = [...$(id).querySelectorAll(focused.tagName)];
  const heir = controls.find(control => control.isEqualNode(focused)) ?? controls.find(control => purposeOf(control) === purposeOf(focused));
  heir?.focus({preventScroll: true});
}

// purposeOf tells a control from the others, whatever has become of its details.
function purposeOf(control) {
  const {key, target, quotas} = JSON.parse(control.dataset.about ?? '{}');
  return JSON.stringify([control.dataset.action, control.textContent, key, target, quotas?.[0]]);
}

function patch(parent, wanted) {
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
}

const actions = {}; // what each button does, by the name that it carries

// A button carries all that its action needs in attributes, so one that patch has kept is still right.
function button(label, action, about = {}, style = 'button') {
  const element = el(style, {type: 'button'}, label);
  Object.assign(element.dataset, {action, about: JSON.stringify(about)});
  return element;
}

let canChange = false; // until the server has said so
const forbidden = new Set(); // the changes that the server has refused to this user nevertheless
const may = change => canChange && !forbidden.has(change);

// changeButton is left out for staff who may not make the change.
const changeButton = (label, change, about, style) => may(change) && button(label, change, about, style);

// foldable stays open or closed when its part of the page is drawn again.
const foldable = (id, summary, ...children) => el('details', {id, open: $(id)?.open ?? false}, el('summary', summary), ...children);

const technicalDetails = (errors, name) => errors.length > 0 &&
  foldable(`details-${name}`, 'Details for an engineer', errors.map(error => el('p.small.key', error)));

const notice = (tone, ...children) => el(`div.notice.${tone}`, ...children);
const gapNotice = (headline, gaps = []) => gaps.length > 0 && notice('warn', el('p', el('b', headline)), gaps.map(gap => el('p.small', gap)));
const list = (items, ifEmpty) => el('ul.list', items.length ? items : el('li.muted', ifEmpty));
const callerAddress = key => '#' + new URLSearchParams({key});
const keyLink = key => el('a.key', {href: callerAddress(key)}, key);

