package ledger

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// WriteCSV writes a header and then the rows. After an error, what has been written is incomplete.
// Nothing is written before the first row has been read, so a ledger that is down leaves w untouched.
func WriteCSV(w io.Writer, rows Rows) error {
	out := csv.NewWriter(w) // which buffers, and keeps its first error
	_ = out.Write([]string{"rule", "key", "tier", "period_start", "period_end", "used", "included", "granted", "overage"})
	for row, err := range rows {
		if err != nil {
			return err
		}
		cells := []string{asText(row.Rule), asText(row.Key), asText(row.Tier), row.Start.Format(time.RFC3339), row.End.Format(time.RFC3339)}
		for _, n := range [...]int64{row.Used, row.Included, row.Granted, row.Overage} {
			cells = append(cells, strconv.FormatInt(n, 10))
		}
		if err := out.Write(cells); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

// asText puts an apostrophe before anything that a spreadsheet would take for a formula. Where lists are
// separated by semicolons or tabs, a spreadsheet also starts a cell after one of those.
func asText(cell string) string {
	var text strings.Builder
	startsCell := true
	for _, c := range strings.ToValidUTF8(cell, "\uFFFD") {
		if startsCell && strings.ContainsRune("=+-@", c) {
			text.WriteByte('\'')
		}
		text.WriteRune(c)
		startsCell = strings.ContainsRune(";\t\r\n", c) || startsCell && (unicode.IsSpace(c) || c == '"')
	}
	return text.String()
}
