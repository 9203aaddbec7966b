package runner

import (
	"bytes"
	"slices"

	"github.com/tidwall/gjson"
)

var (
	nodeTests = []string{
		"test/", "tests/", "spec/", "__tests__/", "__fixtures__/", "*.test.*", "*.spec.*", "*_test.*", "*-test.*", "test.*", "test-*.*js", "*.test-d.ts",
	}
	nodeConfig = []string{
		"package.json", "node_modules", ".npmrc", ".env*", "tsconfig*.json", "__mocks__/", "*.snap", "setupTests.*",
		"jest.*", "vitest.*", "vite.config.*", "postcss.config.*", ".postcssrc*", "babel.config.*", ".babelrc*", ".swcrc",
		".mocharc*", "ava.config.*", ".taprc",
		"pnpm-workspace.yaml", ".pnpmfile.*", ".yarnrc*", ".yarn/", ".pnp.*", "bunfig.toml", "turbo.json*", "nx.json", "lerna.json",
	}
)

const nodePrelude = `export PATH="$PWD/node_modules/.bin:$PATH" CI=true npm_config_offline=true`

// preload has every Node process load helpers/preload.cjs.
// A task runner must pass the variables on, and must not replay an earlier run from its cache.
var preload = "\n" + standIn("node") +
	`export NODE_OPTIONS="--require=` + HelpersDir + `/preload.cjs $NODE_OPTIONS" TURBO_ENV_MODE=loose TURBO_FORCE=true NX_SKIP_NX_CACHE=true`

// JavaScript is the runner for a command that starts any of jest, vitest, mocha and node --test, at any depth and any number of times.
const JavaScript = "javascript"

// parseAnyJavaScript tells the kind of a report by its content.
func parseAnyJavaScript(report []byte, into *Results) {
	switch {
	case bytes.HasPrefix(report, []byte("<")): // bun's
		parseJUnit(report, into)
	case gjson.GetBytes(report, "testResults").Exists():
		into.round++
		parseJest(report, into)
	default:
		parseLines(report, into)
	}
}

var javascript = []Runner{
	{
		Name: JavaScript, Command: "npm test", Tests: nodeTests, Config: nodeConfig, Read: parseAnyJavaScript,
		prelude: nodePrelude + " LAB_NAMES_FROM=/workspace" + preload,
	},
	{
		Name: "jest", Command: "jest", Tests: nodeTests, Config: nodeConfig, Read: parseJest,
		prelude: nodePrelude, flags: `--json --outputFile="$RESULTS/jest.json"`,
	},
	{
		Name: "vitest", Command: "vitest run", Tests: nodeTests, Config: nodeConfig, Read: parseJest,
		prelude: nodePrelude, flags: `--reporter=default --reporter=json --outputFile.json="$RESULTS/vitest.json"`,
	},
	{
		Name: "mocha", Command: "mocha", Tests: nodeTests, Config: nodeConfig, Read: parseLines,
		prelude: nodePrelude, flags: "--reporter " + HelpersDir + "/mocha.cjs",
	},
	{
		Name: "node", Command: "node --test", Tests: nodeTests, Config: nodeConfig, Read: parseAnyJavaScript,
		prelude: nodePrelude + preload + "\n" + `node() { command node --test-reporter=` + HelpersDir + `/node.mjs "$@"; }`,
	},
	{Name: "tap", Tests: slices.Concat(nodeTests, []string{"t/", "test_*", "*_test"}), Config: nodeConfig, prelude: nodePrelude, stdout: true, Read: parseTAP},
}
