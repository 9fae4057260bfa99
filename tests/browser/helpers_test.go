package browser

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/testserver"
)

// startExample builds examples/name, starts it on a free loopback port with args
// after its -addr, and returns its URL.
func startExample(t *testing.T, name string, args ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), name)
	build := exec.Command("go", "build", "-o", program, "./examples/"+name)
	build.Dir = "../.."
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	addr := testserver.Loopback(testserver.FreePort(t))
	testserver.Start(t, testserver.Command{Path: program, Args: append([]string{"-addr", addr}, args...), Addr: addr})
	return "http://" + addr
}

// A browser is one tab of a headless Chromium that ends with its test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) *browser {
	t.Helper()
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(testserver.Binary(t, cmp.Or(os.Getenv("THROTTLE_CHROMIUM"), "chromium"))),
		chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // it won't start as root otherwise
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.WindowSize(1280, 800), chromedp.WSURLReadTimeout(time.Minute),
	}
	for _, flag := range []string{"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "disable-dev-shm-usage"} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := &browser{t: t, ctx: ctx}
	b.do()
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

// get returns the result of an action, such as chromedp.Text or chromedp.Evaluate.
func get[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, action)
	require.NoError(b.t, err)
	return result
}

// screenshot checks that the page fits a desktop's and a phone's width, and saves
// a picture of each, light and dark, if THROTTLE_SCREENSHOTS is set.
func (b *browser) screenshot(name string) {
	b.t.Helper()
	for _, screen := range []struct {
		name          string
		width, height int64
	}{{"phone", 360, 740}, {"desktop", 1280, 800}} {
		b.do(chromedp.EmulateViewport(screen.width, screen.height))
		if dir := os.Getenv("THROTTLE_SCREENSHOTS"); dir != "" {
			require.NoError(b.t, os.MkdirAll(dir, 0o755))
			for _, scheme := range []string{"dark", "light"} {
				b.prefer(scheme)
				require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+"-"+screen.name+"-"+scheme+".png"), get(b, chromedp.FullScreenshot(100)), 0o644))
			}
		}
		width := get(b, chromedp.Evaluate[int64]("document.documentElement.scrollWidth"))
		require.LessOrEqual(b.t, width, screen.width, "%s scrolls sideways on a %s", name, screen.name)
	}
}

// prefer sets the color scheme to "light" or "dark".
func (b *browser) prefer(scheme string) {
	b.t.Helper()
	b.do(chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
		_, err := cdp.Call(ctx, target, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
		return err
	}))
}
