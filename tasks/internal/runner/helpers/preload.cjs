// Every Node process of a test command loads this file first. If the process is a test runner, it gets
// lab's reporter, however many scripts and package managers lie between the command and the runner.
const { spawnSync } = require("node:child_process");
const { realpathSync } = require("node:fs");

/** @type {(args: string[], pattern: RegExp) => string[]} Drops the options that match, with their values. */
const without = (args, pattern) => args.filter((arg, i) => !pattern.test(arg.split("=")[0]) && !pattern.test(args[i - 1] ?? ""));

/** Names the runner whose program this process runs. */
function runnerName() {
  if (process.execArgv.includes("--test")) return "node";
  try {
    const program = /\/node_modules\/(?:(jest)(?:-cli)?\/bin\/jest\.js|(vitest)\/vitest\.mjs|(mocha)\/bin\/_?mocha(?:\.js)?)$/;
    return program.exec(realpathSync(process.argv[1]))?.slice(1).join("");
  } catch {
    return undefined; // the process runs no file
  }
}

/** @param {string[]} flags */
function addFlags(...flags) {
  const args = without(process.argv, /^--outputFile(?:\.json)?$/);
  args.splice(args.includes("--") ? args.indexOf("--") : args.length, 0, ...flags);
  process.argv = args;
}

// A runner that a test starts is part of that test, and must behave as usual.
const runner = process.env.LAB_REPORTING ? undefined : runnerName();
if (runner) {
  process.env.LAB_REPORTING = "1";
  process.env.NODE_OPTIONS = (process.env.NODE_OPTIONS ?? "").split(`--require=${__filename}`).join("").trim();
  if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS;
}
const report = `${process.env.RESULTS}/${runner}-${process.pid}.json`;

if (runner === "jest") {
  const typed = process.argv;
  addFlags("--json", `--outputFile=${report}`);
  // jest may run the tests in its own process, where they would take lab's flags for their arguments.
  setImmediate(() => {
    process.argv = typed;
  });
} else if (runner === "vitest") {
  addFlags("--reporter=default", "--reporter=json", `--outputFile.json=${report}`);
} else if (runner === "mocha") {
  addFlags("--reporter", `${__dirname}/mocha.cjs`);
} else if (runner === "node") {
  // Node has read its own options already, so it must start again.
  const options = without(process.execArgv, /^--test-reporter(?:-destination)?$/);
  const ran = spawnSync(process.execPath, [`--test-reporter=${__dirname}/node.mjs`, ...options, ...process.argv.slice(1)], { stdio: "inherit" });
  if (ran.signal) process.kill(process.pid, ran.signal);
  process.exit(ran.status ?? 1);
}
