// The dialog that asks before each change.

let submitDialog; // makes the change that the open dialog is about

// ask calls describe when staff confirm. That returns the rest of the change, as outcomes.js has it.
function ask({title, key, body, confirm, describe}) {
  $('dialog-title').textContent = `${title}?`;
  $('dialog-body').replaceChildren(el('p.key', key), ...present(body));
  setDialogButtons(confirm, 'Cancel', false);
  const submit = submitDialog = async () => {
    setDialogButtons('Saving…', 'Close', true); // It is too late to cancel, and the outcome is shown either way.
    await startChange({key, title, ...describe()});
    if (submitDialog === submit) $('dialog').close();
    focusOutcome();
  };
  $('dialog').showModal();
}

function setDialogButtons(confirm, cancel, saving) {
  Object.assign($('confirm'), {textContent: confirm, disabled: saving});
  $('cancel').textContent = cancel;
}

const options = pairs => pairs.map(([value, label]) => el('option', {value}, label));
const selectField = (label, id, pairs) => el('label', label, el('select', {id}, options(pairs)));
const numberField = (label, id, properties) => el('label', label, el('input', {id, type: 'number', required: true, ...properties}));

