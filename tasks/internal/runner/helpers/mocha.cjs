// A mocha reporter that writes one line of JSON for each test.
const { appendFileSync } = require("node:fs");
const { relative } = require("node:path");

const results = `${process.env.RESULTS}/mocha-${process.pid}.jsonl`;

/** @typedef {{ type?: string, file?: string, fullTitle(): string }} Test */

/** @param {{ on(event: string, listener: (test: Test, error?: Error) => void): void }} runner */
module.exports = function report(runner) {
  for (const status of ["pass", "fail", "pending"]) {
    runner.on(status, (test, error) => {
      const name = `${relative("/workspace", test.file ?? "/workspace")}::${test.fullTitle()}`;
      // Mocha reports a hook that fails, or an error outside any test, as if it were a test.
      const outside = status === "fail" && test.type !== "test";
      appendFileSync(results, `${JSON.stringify({ name, status: outside ? "fault" : status })}\n`);
      if (error) console.log(`${name}: ${error.message}`);
    });
  }
};
