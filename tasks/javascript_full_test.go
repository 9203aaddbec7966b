//go:build linux && full

package tasks

import "testing"

const (
	patchedByPNPM = `-- pnpm-workspace.yaml --
packages: [p/*]
catalog: {isarray: 2.0.5}
patchedDependencies: {isarray@2.0.5: patches/isarray.patch}
-- patches/isarray.patch --
diff --git a/patched.js b/patched.js
new file mode 100644
--- /dev/null
+++ b/patched.js
@@ -0,0 +1 @@
+module.exports = true;
`
	turboTasks = `-- turbo.json --
{"tasks": {"build": {}, "test": {"dependsOn": ["^build"]}}}
-- package-lock.json --
{"lockfileVersion": 3, "packages": {}}
`
)

func TestPackageManagers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]nodeCase{
		"pnpm": {
			manager: "pnpm@10.28.0", tools: `"vitest": "3.2.4", "isarray": "catalog:"`, script: "vitest --globals", root: "pnpm -r --no-bail test",
			files: patchedByPNPM, typed: "pnpm -r build; pnpm test", inJail: "pnpm test && node -r isarray/patched -e 0",
		},
		"pnpm 11": {manager: "pnpm@11.13.1", script: "node --test", root: "pnpm -r test", files: "-- pnpm-workspace.yaml --\npackages: [p/*]\n", inJail: "pnpm test"},
		"Yarn 1":  {manager: "yarn@1.22.22", tools: `"jest": "29.7.0"`, script: "jest", root: "yarn workspaces run test", inJail: "yarn test"},
		"Yarn 4": {
			manager: "yarn@4.9.2", tools: `"mocha": "11.7.1"`, script: "mocha -R dot", root: "mocha p/*/test", typed: "yarn workspace calc build; yarn test", inJail: "yarn test",
		},
		"Bun": {manager: "bun@1.2.20", tools: `"tsx": "4.20.3"`, script: "tsx --test", root: "bun run --filter '*' test", inJail: "bun run test"},
		"turbo": {
			manager: "npm@10.9.2", tools: `"turbo": "2.5.5", "mocha": "11.7.1"`, script: "mocha", root: "turbo run test",
			files: turboTasks, typed: "turbo run test --continue", inJail: "npm test",
		},
		"an addon in C++": {
			tools: `"nan": "2.23.0", "unix-dgram": "2.0.7"`, script: "node --test", inJail: "node -r unix-dgram -e 0",
		},
		"a published copy": {
			tools: `"is-odd": "3.0.1"`, script: "node --test", files: "-- p/number/package.json --\n" + `{"name": "is-number", "version": "1.0.0"}` + "\n",
			inJail: `[ -z "$(find -L node_modules -path '*/is-number/index.js')" ]`,
		},
	} {
		t.Run(name, c.check)
	}
}
