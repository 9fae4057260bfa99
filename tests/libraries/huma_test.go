package libraries

import (
	"context"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/core"
	"github.com/throttle/throttle/internal/testkit/messages"
)

type exportInput struct {
	ID   string `path:"id"`
	Body *struct {
		Format string `json:"format"`
	}
}

type textOutput struct{ Body string }

// A humaApp is the recipe, with operations. An export's ID says how it ends.
type humaApp struct {
	http.Handler
	users *core.Limiter
}

func newHumaApp() humaApp {
	app, api, users := humaRecipe(nil, http.NewServeMux(), func(ctx huma.Context, next func(huma.Context)) {
		if user := ctx.Header("Authorization"); user != "" {
			next(huma.WithValue(ctx, "user_id", user))
			return
		}
		ctx.SetStatus(http.StatusUnauthorized)
	})
	huma.Post(api, "/notes", func(ctx context.Context, _ *struct{}) (*textOutput, error) {
		return &textOutput{ctx.Value("user_id").(string)}, nil
	})
	huma.Post(api, "/exports/{id}", func(ctx context.Context, in *exportInput) (*textOutput, error) {
		switch in.ID {
		case "slow":
			<-ctx.Done()
			return nil, ctx.Err()
		case "panic":
			panic("the export broke")
		case "missing":
			return nil, huma.Error404NotFound("no such export")
		case "echo":
			return &textOutput{in.Body.Format}, nil
		}
		return &textOutput{in.ID}, nil
	})
	huma.Post(api, "/uploads", func(_ context.Context, in *struct{ RawBody multipart.Form }) (*textOutput, error) {
		file, err := in.RawBody.File["photo"][0].Open()
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return &textOutput{file.(*os.File).Name()}, nil
	})
	return humaApp{app, users}
}

func (a humaApp) send(ctx context.Context, user, path, contentType, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, path, strings.NewReader(body))
	r.Header.Set("Authorization", user)
	r.Header.Set("Content-Type", contentType)
	a.ServeHTTP(w, r)
	return w
}

func (a humaApp) post(ctx context.Context, user, path string) *httptest.ResponseRecorder {
	return a.send(ctx, user, path, messages.JSONType, "{\"format\": \"pdf\"}")
}

// statuses posts n times, and counts the answers by status.
func (a humaApp) statuses(t *testing.T, n int, user, path string) map[int]int {
	counts := map[int]int{}
	for range n {
		counts[a.post(t.Context(), user, path).Code]++
	}
	return counts
}

func TestHumaRecipeCountsByUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := newHumaApp()
		assert.Equal(t, map[int]int{200: 100, 429: 1}, app.statuses(t, 101, "ann", "/notes"))
		assert.NotEmpty(t, app.post(t.Context(), "ann", "/notes").Header().Get("Retry-After"))

		w := app.post(t.Context(), "bob", "/notes") // from the same address
		assert.JSONEq(t, `"bob"`, w.Body.String())
		assert.Equal(t, "99", w.Header().Get("X-RateLimit-Remaining"))
	})
}

func TestHumaRecipeLimitsWrongCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, map[int]int{401: 600, 429: 1}, newHumaApp().statuses(t, 601, "", "/notes"))
	})
}

func TestHumaRecipeHoldsASlotUntilAHangUpOrPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := newHumaApp()
		ctx, hangUp := context.WithCancel(t.Context())
		go app.post(ctx, "ann", "/exports/slow")
		synctest.Wait()
		assert.Equal(t, 429, app.post(t.Context(), "ann", "/exports/7").Code)
		assert.Equal(t, 200, app.post(t.Context(), "ann", "/notes").Code)
		assert.JSONEq(t, `"7"`, app.post(t.Context(), "bob", "/exports/7").Body.String())

		hangUp()
		synctest.Wait()
		assert.PanicsWithValue(t, "the export broke", func() { app.post(t.Context(), "ann", "/exports/panic") })
		assert.Equal(t, 200, app.post(t.Context(), "ann", "/exports/7").Code)
	})
}

func TestHumaRecipeRefundsByTheOperationsStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := newHumaApp()
		require.NoError(t, app.users.Update(core.Config{Rules: []core.Rule{{
			Key:      core.Value("user_id"),
			Limit:    core.SlidingWindow(2, time.Hour),
			RefundIf: func(status int) bool { return status == 404 || status == 500 },
		}}}))
		assert.Equal(t, map[int]int{404: 3}, app.statuses(t, 3, "ann", "/exports/missing"))
		assert.Panics(t, func() { app.post(t.Context(), "ann", "/exports/panic") })
		assert.Equal(t, map[int]int{200: 2, 429: 1}, app.statuses(t, 3, "ann", "/exports/7"))
	})
}

func TestHumaRecipeReadsParametersAndLeavesTheBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := newHumaApp()
		require.NoError(t, app.users.Update(core.Config{Rules: []core.Rule{
			{Name: "export", Key: core.Param("id"), Limit: core.SlidingWindow(1, time.Hour)},
			{Name: "format", Key: core.Field("format"), Limit: core.SlidingWindow(2, time.Hour)},
		}}))
		assert.JSONEq(t, `"pdf"`, app.post(t.Context(), "ann", "/exports/echo").Body.String())
		assert.Equal(t, 429, app.post(t.Context(), "ann", "/exports/echo").Code)
		assert.Equal(t, 200, app.post(t.Context(), "ann", "/exports/7").Code)
		assert.Equal(t, 429, app.post(t.Context(), "ann", "/exports/8").Code)
	})
}

func TestHumaRecipeRemovesAnUploadsFiles(t *testing.T) {
	body := messages.Parts(`name="photo"; filename="a.png"`, strings.Repeat("x", 16<<10)) // Huma keeps 8 KiB in memory
	w := newHumaApp().send(t.Context(), "ann", "/uploads", messages.MultipartType, body)
	require.Equal(t, 200, w.Code, w.Body)
	assert.NoFileExists(t, strings.Trim(w.Body.String(), "\"\n"))
}
