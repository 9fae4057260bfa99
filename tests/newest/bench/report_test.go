package bench

import (
	"fmt"
	"html"
	"io"
	"strings"
)

// A report is the table and the chart.
type report struct {
	rows   []row
	panels []panel
}

type row struct{ work, contender, figure, ratio string }

func (r *row) compare(ratio float64, of string) { r.ratio = fmt.Sprintf("%.2f× %s", ratio, of) }

func isOurs(contender string) bool { return strings.HasPrefix(contender, "throttle ") }

func (r *report) add(line row) { r.rows = append(r.rows, line) }

func (r *report) writeTable(w io.Writer) {
	fmt.Fprint(w, "\n| Work | Limiter | Figure | Ratio |\n|---|---|---|---|\n")
	for i, line := range r.rows {
		if i > 0 && line.work == r.rows[i-1].work {
			line.work = ""
		}
		fmt.Fprintf(w, "| %s | %s | %s | %s |\n", line.work, line.contender, line.figure, line.ratio)
	}
	fmt.Fprintln(w)
}

type panel struct {
	title, unit string
	names       []string
	values      []float64
	largest     float64
}

func (r *report) plot(title, name string, value float64, unit string) {
	if len(r.panels) == 0 || r.panels[len(r.panels)-1].title != title {
		r.panels = append(r.panels, panel{title: title, unit: unit})
	}
	p := &r.panels[len(r.panels)-1]
	p.names, p.values, p.largest = append(p.names, name), append(p.values, value), max(p.largest, value)
}

// chart draws each panel as bars from zero, in SVG.
func (r *report) chart() string {
	const width, labelWidth, barWidth, line = 760, 250, 400, 22
	var body strings.Builder
	y := 0
	for _, p := range r.panels {
		y += line + 10
		fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(p.title))
		for i, name := range p.names {
			y += line
			colour, length := "#9aa4b1", max(p.values[i]/p.largest*barWidth, 0)
			if isOurs(name) {
				colour = "#1a66d2"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-8, y, html.EscapeString(name))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.0f" height="15" fill="%s"/>`, labelWidth, y-12, length, colour)
			fmt.Fprintf(&body, `<text x="%.0f" y="%d">%.0f %s</text>`+"\n", labelWidth+length+6, y, p.values[i], p.unit)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, width, y+line, body.String())
}
