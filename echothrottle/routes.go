package echothrottle

import (
	"cmp"

	"github.com/labstack/echo/v4"

	"github.com/throttle/throttle/core"
)

// Routes lists the routes of e and of all its hosts, for [core.Limiter.CheckRoutes].
func Routes(e *echo.Echo) []core.Endpoint {
	routes := e.Routes()
	for _, router := range e.Routers() {
		routes = append(routes, router.Routes()...)
	}
	var list []core.Endpoint
	for _, route := range routes {
		if route.Method != echo.RouteNotFound {
			list = append(list, core.Endpoint{Method: route.Method, Path: route.Path, Syntax: core.SyntaxColons})
		}
	}
	return list
}

func (framework) FindRoute(native any) (core.Endpoint, bool) {
	c := native.(echo.Context)
	endpoint := core.Endpoint{Method: c.Request().Method, Path: c.Path(), Syntax: core.SyntaxColons}
	return endpoint, endpoint.Path != "" || !awaitsRouting(c)
}

// awaitsRouting reports whether the limiter is in Pre, and the router has a route that it can't see.
func awaitsRouting(c echo.Context) bool {
	e, r := c.Echo(), c.Request()
	trial := e.AcquireContext()
	defer e.ReleaseContext(trial)
	trial.Reset(r, nil)
	cmp.Or(e.Routers()[r.Host], e.Router()).Find(r.Method, echo.GetPath(r), trial)
	return trial.Path() != ""
}
