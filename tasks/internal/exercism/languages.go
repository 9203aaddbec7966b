package exercism

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/pelletier/go-toml/v2"

	"lab/tasks/internal/project"
)

type language struct {
	name      string
	skipped   *regexp.Regexp // the mark on a test that the exercise ships as skipped
	unskipped string
	settings  func(*exercise) (project.Settings, error)
}

// languages are found by the extension of an exercise's test file.
var languages = map[string]language{
	".py":   {name: "python", settings: python},
	".go":   {name: "go", settings: golang},
	".js":   {name: "javascript", settings: javascript, skipped: regexp.MustCompile(`(?m)^(\s*)x(test|it|describe)\b`), unskipped: "$1$2"},
	".rs":   {name: "rust", settings: rust, skipped: regexp.MustCompile(`(?m)^\s*#\[ignore\b.*\]\n`)},
	".java": {name: "java", settings: java, skipped: regexp.MustCompile(`(?m)^[ \t]*@(Disabled|Ignore)\b.*\n`)},
	".cpp":  {name: "cpp", settings: cpp, skipped: regexp.MustCompile(`(?m)^#if(def| defined) *\(?EXERCISM_RUN_ALL_TESTS\)?`), unskipped: "#if 1"},
}

func python(e *exercise) (project.Settings, error) {
	tests := project.Tests{Runner: "pytest", Command: "python -m pytest " + shellescape.QuoteCommand(e.Files.Test)}
	return project.Settings{Tests: tests}, nil
}

func golang(*exercise) (project.Settings, error) {
	return project.Settings{Tests: project.Tests{Runner: "go", Files: []string{"*_test.go"}}}, nil
}

// javascript leaves out of the install all that is particular to one exercise, so that all of them share it.
func javascript(e *exercise) (project.Settings, error) {
	manifest, err := project.ReadPackage([]byte(e.workspace["package.json"]))
	return project.Settings{
		Install: "npm install --no-save --no-package-lock --ignore-scripts --no-audit --no-fund " + shellescape.QuoteCommand(manifest.Specs()),
		Tests:   project.Tests{Runner: "jest"},
	}, err
}

// cargoInstall builds the dependencies around empty source files. Its text is a part of each exercise's digest.
const cargoInstall = `empty=(%s)
for file in "${empty[@]}"; do mkdir -p "$(dirname "$file")"; echo 'fn main() {}' >"$file"; done
CARGO_NET_OFFLINE=false cargo fetch
cargo build --tests --keep-going || true
for name in %s; do
  if compgen -G "$CARGO_HOME/registry/cache/*/$name-[0-9]*.crate"; then echo "a dependency needs a published copy of $name, which could hold the answer"; exit 1; fi
  rm -rf "$CARGO_TARGET_DIR"/debug/.fingerprint/"$name"-????????????????
done
rm "${empty[@]}"`

// rust offers the crates that the example solution uses, since the agent cannot download any.
func rust(e *exercise) (project.Settings, error) {
	if manifest, ok := e.all[".meta/Cargo-example.toml"]; ok {
		e.workspace[project.CargoManifest] = manifest
	}
	files := project.Files{}
	for name, text := range e.workspace {
		files[name] = func() []byte { return []byte(text) }
	}
	var manifests, sources, own []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if path.Base(name) != project.CargoManifest {
			continue
		}
		manifests = append(manifests, name)
		var p project.CargoPackage
		if err := toml.Unmarshal(files.Read(name), &p); err != nil && name == project.CargoManifest {
			return project.Settings{}, fmt.Errorf("%s: %w", name, err)
		} else if p.Package.Name != "" {
			sources, own = append(sources, p.Sources(files, path.Dir(name))...), append(own, p.Package.Name)
		}
	}
	if files["Cargo.lock"] != nil {
		manifests = append(manifests, "Cargo.lock")
	}
	slices.Sort(sources)
	return project.Settings{
		Toolchains: []string{"rust=1.90"}, InstallFiles: manifests, Env: project.CargoEnv(), Tests: project.Tests{Runner: "cargo"},
		Install: fmt.Sprintf(cargoInstall, shellescape.QuoteCommand(slices.Compact(sources)), shellescape.QuoteCommand(own)),
	}, nil
}

// mavenThroughProxy tells Maven of the install step's proxy, whose variables Java does not read.
const mavenThroughProxy = `mkdir -p ~/.m2
echo "<settings><proxies><proxy><host>127.0.0.1</host><port>${https_proxy##*:}</port></proxy></proxies></settings>" >~/.m2/settings.xml
keytool -importcert -noprompt -file "$SSL_CERT_FILE" -keystore /tmp/authorities -storepass changeit
export MAVEN_OPTS='-Djavax.net.ssl.trustStore=/tmp/authorities -Djavax.net.ssl.trustStorePassword=changeit'`

const junitConsole = "org.junit.platform:junit-platform-console-standalone:1.10.0"

var gradleDependency = regexp.MustCompile(`(?im)^\s*(?:test)?implementation\W+([\w.-]+:[\w.-]+:[\w.-]+)`)

// java uses javac and JUnit's own launcher. Gradle would take ten times as long to start.
func java(e *exercise) (project.Settings, error) {
	var dependencies strings.Builder
	for _, m := range append(gradleDependency.FindAllStringSubmatch(e.workspace["build.gradle"], -1), []string{1: junitConsole}) {
		id := strings.Split(m[1], ":")
		fmt.Fprintf(&dependencies, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>\n", id[0], id[1], id[2])
	}
	for _, name := range []string{"gradlew", "gradlew.bat"} { // they would download Gradle
		delete(e.workspace, name)
	}
	e.workspace["run-tests.sh"] = `#!/bin/bash
set -e
classes=$(mktemp -d)
find src -name '*.java' -exec javac -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -cp '/opt/deps/jars/*' -d "$classes" {} +
java -XX:TieredStopAtLevel=1 -cp "/opt/deps/jars/*:$classes" org.junit.platform.console.ConsoleLauncher execute --scan-classpath "$classes" "$@"
`
	return project.Settings{
		Toolchains: []string{"java=21", "maven"},
		Install: `cd /tmp
cat >pom.xml <<EOF
<project><modelVersion>4.0.0</modelVersion><groupId>lab</groupId><artifactId>jars</artifactId><version>1</version><dependencies>
` + dependencies.String() + `</dependencies></project>
EOF
` + mavenThroughProxy + `
mvn --batch-mode --quiet dependency:copy-dependencies -DoutputDirectory=/opt/deps/jars`,
		Tests: project.Tests{Runner: "junit", Command: `bash run-tests.sh --reports-dir "$RESULTS"`, Files: []string{"/src/test/"}},
	}, nil
}

// cpp compiles Catch's main function once for all exercises, since that takes longer than all the rest.
func cpp(e *exercise) (project.Settings, error) {
	e.workspace["run-tests.sh"] = `#!/bin/bash
set -e
program=$(mktemp)
g++ -std=c++17 -pthread -I/opt/lab/tools/include -o "$program" ./*.cpp /opt/deps/tests-main.o
"$program" "$@"
`
	delete(e.workspace, "CMakeLists.txt") // it takes the exercise's name from its folder
	settings := project.Settings{
		Toolchains:   []string{"gxx=13", "binutils"},
		Install:      "g++ -std=c++17 -c -o /opt/deps/tests-main.o test/tests-main.cpp",
		InstallFiles: []string{"test"},
		Tests:        project.Tests{Runner: "junit", Command: `bash run-tests.sh --name tests --reporter junit --out "$RESULTS/catch.xml"`},
	}
	if strings.Contains(e.all["CMakeLists.txt"], "Boost") {
		settings.Toolchains = append(settings.Toolchains, "libboost-headers")
	}
	return settings, nil
}
