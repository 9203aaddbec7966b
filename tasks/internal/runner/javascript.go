package runner

import "slices"

var (
	nodeTests = []string{
		"test/", "tests/", "spec/", "__tests__/", "__fixtures__/", "*.test.*", "*.spec.*", "*_test.*", "*-test.*", "test.*", "test-*.*js", "*.test-d.ts",
	}
	nodeConfig = []string{
		"package.json", "node_modules", ".npmrc", ".env*", "tsconfig*.json", "__mocks__/", "*.snap", "setupTests.*",
		"jest.*", "vitest.*", "vite.config.*", "postcss.config.*", ".postcssrc*", "babel.config.*", ".babelrc*", ".swcrc",
		".mocharc*", "ava.config.*", ".taprc",
	}
)

const nodePrelude = `export PATH="$PWD/node_modules/.bin:$PATH" CI=true npm_config_offline=true`

var javascript = []Runner{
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
		Name: "node", Command: "node --test", Tests: nodeTests, Config: nodeConfig, Read: parseLines,
		prelude: nodePrelude + "\n" + `node() { command node --test-reporter=` + HelpersDir + `/node.mjs "$@"; }`,
	},
	{Name: "tap", Tests: slices.Concat(nodeTests, []string{"t/", "test_*", "*_test"}), Config: nodeConfig, prelude: nodePrelude, stdout: true, Read: parseTAP},
}
