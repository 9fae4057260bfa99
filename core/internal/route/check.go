package route

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
)

// Check returns an error that names the nearest route if the pattern covers none.
func (p *Pattern) Check(routes []Route) error {
	if len(routes) == 0 {
		return errors.New("the router has no routes; register them first")
	}
	asked := *p
	if p.Method == http.MethodHead { // many routers answer HEAD from a route for GET
		asked.Method = http.MethodGet
	}
	if slices.ContainsFunc(routes, asked.Covers) {
		return nil
	}
	err := fmt.Errorf("%q matches no route; the nearest is %q", p, p.nearest(routes))
	var around *Route
	for i, r := range routes {
		if r.catchAll && r.path == p.path && p.Excludes && !p.catchAll {
			return fmt.Errorf("%q leaves out only one path of the router's catch-all; end it with a * for all", p)
		}
		isAround := r.catchAll && strings.HasPrefix(p.fixed, r.fixed+"/")
		if isAround && (around == nil || len(r.fixed) > len(around.fixed)) {
			around = &routes[i]
		}
	}
	if around == nil {
		return err
	}
	return fmt.Errorf("%w; if it is right, add it to the list, since the router sees nothing inside the catch-all %q",
		err, around.path)
}

// nearest goes by path first, then by method, and then by the alphabet, since
// routers list their routes in any order.
func (p *Pattern) nearest(routes []Route) (nearest Route) {
	least := math.MaxInt
	for _, r := range routes {
		score := 0
		if !p.coversPath(r) {
			score = 2 * distance(p.Shape(), r.Shape())
		}
		if !p.coversMethod(r.Method) {
			score++
		}
		if p.Method == "" {
			r.Method = ""
		}
		if score < least || score == least && r.String() < nearest.String() {
			nearest, least = r, score
		}
	}
	return nearest
}

// distance counts the bytes to add or remove to make a into b. A replacement is one
// of each, so that a forgotten prefix is nearer than another word.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal += 2
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
