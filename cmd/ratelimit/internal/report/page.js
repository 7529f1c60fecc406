// A sliding limit refuses just the callers whose peak is above it, so any other limit can be tried from the peaks.
for (const box of document.querySelectorAll('.try')) {
	const peaks = JSON.parse(box.dataset.peaks);
	const input = box.querySelector('input');
	const output = box.querySelector('output');
	const show = () => {
		const limit = input.valueAsNumber;
		if (!Number.isInteger(limit) || limit < 0) {
			output.textContent = 'Enter a whole number.';
			return;
		}
		const over = peaks.counts.filter(c => c.peak > limit).reduce((sum, c) => sum + c.keys, 0);
		const named = peaks.busiest.filter(b => b.peak > limit).map(b => `${b.key} (${b.peak}/${peaks.per})`);
		const more = over > named.length ? `, and ${(over - named.length).toLocaleString('en')} more` : '';
		output.textContent = over === 0
			? `${limit}/${peaks.per} would refuse nobody.`
			: `${limit}/${peaks.per} would refuse ${over.toLocaleString('en')} of ${Number(box.dataset.callers).toLocaleString('en')} callers: ${named.join(', ')}${more}.`;
	};
	input.addEventListener('input', show);
	box.hidden = false;
	show();
}

// Paper has nothing to open, so it gets every list.
addEventListener('beforeprint', () => {
	const closed = document.querySelectorAll('details:not([open])');
	closed.forEach(list => { list.open = true; });
	addEventListener('afterprint', () => closed.forEach(list => { list.open = false; }), {once: true});
});
