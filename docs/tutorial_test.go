package docs_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/internal/testkit/snippets"
	"github.com/throttle/throttle/internal/testkit/testserver"
)

const tutorialPage = "tutorial.md"

var (
	fenced = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```")
	// byTheClock is what differs from run to run in an answer.
	byTheClock = regexp.MustCompile(`(Retry-After:|Retry after|Reset:|Content-Length:) \d+|(Date:) .*`)
)

// A reader follows the tutorial. Its blocks are, by language:
//
//	go, yaml  a whole file, named in its first line
//	diff      changes to the file that its first line names
//	sh        commands; "go run ." starts the files as they are then, and a function is kept
//	console   commands after "$ ", each followed by what it must print
type reader struct {
	*testing.T
	files map[string]string
	// dir is where the programs run.
	dir string
	// app has a package for each version of the program, so that all take one link.
	app       *snippets.Module
	versions  int
	functions string
	running   []*testserver.Process
	// ports replaces the page's addresses with the test's own.
	ports *strings.Replacer
	// actions are what the reader does, once the programs are built.
	actions []func()
}

func TestTutorial(t *testing.T) {
	t.Parallel()
	testserver.Binary(t, "curl")
	r := &reader{T: t, files: map[string]string{}, dir: t.TempDir(), app: snippets.NewModule(t), ports: strings.NewReplacer(
		"127.0.0.1:6379", testserver.Redis(t).Addr,
		"127.0.0.1:8080", testserver.Loopback(testserver.FreePort(t)),
		"127.0.0.1:8081", testserver.Loopback(testserver.FreePort(t)),
	)}
	for _, block := range fenced.FindAllStringSubmatch(pages(t)[tutorialPage], -1) {
		r.read(block[1], block[2])
	}
	require.Equal(t, 5, r.versions, "each step runs a program")
	r.build()
	for _, action := range r.actions {
		action()
	}
}

func (r *reader) read(language, text string) {
	first, rest, _ := strings.Cut(text, "\n")
	_, name, _ := strings.Cut(first, " ")
	switch language {
	case "go", "yaml":
		r.save(name, rest)
	case "diff":
		r.save(name, r.patched(r.files[name], rest))
	case "sh":
		r.readCommands(r.ports.Replace(text))
	case "console":
		for _, exchange := range strings.Split("\n"+r.ports.Replace(text), "\n$ ")[1:] {
			command, want, _ := strings.Cut(exchange, "\n")
			r.then(func() { r.expect(command, want) })
		}
	default:
		r.Fatalf("a block in %q isn't tested", language)
	}
}

func (r *reader) then(action func()) { r.actions = append(r.actions, action) }

func (r *reader) save(name, text string) {
	_, existed := r.files[name]
	if r.files[name] = text; filepath.Ext(name) == ".go" {
		return
	}
	r.then(func() {
		require.NoError(r, os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600))
		if existed {
			reloaded := func() bool { return strings.Contains(r.running[0].Output(), "reloaded the policy file") }
			require.Eventually(r, reloaded, time.Minute, 20*time.Millisecond)
		}
	})
}

func (r *reader) patched(text, diff string) string {
	for hunk := range strings.SplitSeq(diff, "@@\n") {
		var before, after string
		for line := range strings.Lines(hunk) {
			if line[0] != '+' {
				before += strings.TrimPrefix(strings.TrimPrefix(line, " "), "-")
			}
			if line[0] != '-' {
				after += strings.TrimPrefix(strings.TrimPrefix(line, " "), "+")
			}
		}
		require.Equal(r, 1, strings.Count(text, before), "a change must fit in one place:\n%s", hunk)
		text = strings.Replace(text, before, after, 1)
	}
	return text
}

func (r *reader) readCommands(text string) {
	if strings.Contains(text, "go run .") {
		r.addVersion()
	}
	version := fmt.Sprint(r.versions)
	for line := range strings.Lines(text) {
		if flags, ok := strings.CutPrefix(line, "go run ."); ok {
			r.then(func() { r.start(version, strings.Fields(flags)) })
		} else if strings.Contains(line, "() {") {
			r.functions += line
		}
	}
}

func (r *reader) addVersion() {
	r.versions++
	// The addresses come as arguments, so that the build cache knows the source again.
	asPackage := strings.NewReplacer("package main", "package version", "func main(", "func Main(",
		`"127.0.0.1:6379"`, "testAddrs[0]", `"127.0.0.1:8080"`, "testAddrs[1]")
	const addrs = "package version\nimport \"os\"\nvar testAddrs = os.Args[len(os.Args)-3:]"
	r.app.Write(fmt.Sprintf("step%d/addrs.go", r.versions), addrs)
	for name, text := range r.files {
		r.app.Write(fmt.Sprintf("step%d/%s", r.versions, name), asPackage.Replace(text))
	}
	r.then(func() {
		for _, process := range r.running {
			process.Kill()
		}
		r.running = nil
	})
}

// build makes one program, whose last argument picks the version.
func (r *reader) build() {
	var imports, mains string
	for i := 1; i <= r.versions; i++ {
		imports += fmt.Sprintf("import step%d \"%s/step%[1]d\"\n", i, snippets.AppPath)
		mains += fmt.Sprintf(`"%d": step%[1]d.Main,`, i)
	}
	r.app.Write("main.go", "package main\nimport \"os\"\n"+imports+"func main() { map[string]func(){"+mains+"}[os.Args[len(os.Args)-1]]() }")
	output, err := r.app.Go("build", "-ldflags=-s -w", "-o", filepath.Join(r.dir, "notes"), snippets.AppPath)
	require.NoError(r, err, "%s", output)
}

func (r *reader) start(version string, flags []string) {
	addr := r.ports.Replace("127.0.0.1:8080")
	if len(flags) > 0 {
		addr = flags[len(flags)-1]
	}
	args := slices.Concat(flags, strings.Fields(r.ports.Replace("127.0.0.1:6379 127.0.0.1:8080")), []string{version})
	command := testserver.Command{Path: filepath.Join(r.dir, "notes"), Args: args, Dir: r.dir, Addr: addr}
	r.running = append(r.running, testserver.Start(r, command))
}

func (r *reader) expect(command, want string) {
	shell := exec.CommandContext(r.Context(), "sh", "-c", r.functions+command)
	shell.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.dir} // no proxy and no .curlrc
	got, err := shell.CombinedOutput()
	require.NoError(r, err, "%s: %s", command, got)
	words := func(text string) []string { return strings.Fields(byTheClock.ReplaceAllString(text, "$1$2")) }
	require.Equal(r, words(want), words(string(got)), "%s printed:\n%s\nThe program's log:\n%s", command, got, r.running[0].Output())
	require.NotContains(r, r.running[0].Output(), "starting without Redis")
}
