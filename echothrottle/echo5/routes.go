package echo5

import (
	"github.com/labstack/echo/v5"

	"github.com/throttle/throttle/core"
)

// Routes lists e's routes, for [core.Limiter.CheckRoutes].
func Routes(e *echo.Echo) []core.Endpoint {
	var list []core.Endpoint
	for _, route := range e.Router().Routes() {
		if route.Method == echo.RouteAny {
			route.Method = ""
		}
		if route.Method != echo.RouteNotFound {
			list = append(list, core.Endpoint{Method: route.Method, Path: route.Path, Syntax: core.SyntaxColons})
		}
	}
	return list
}

func (framework) FindRoute(native any) (core.Endpoint, bool) {
	c := native.(*echo.Context)
	endpoint := core.Endpoint{Method: c.Request().Method, Path: c.Path(), Syntax: core.SyntaxColons}
	// In Pre, there is not even the route that stands for a 404.
	return endpoint, endpoint.Path != "" || c.RouteInfo().Name != ""
}
