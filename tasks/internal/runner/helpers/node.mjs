// A reporter for node --test that writes one line of JSON for each test.
import { appendFileSync } from "node:fs";
import { relative } from "node:path";

const results = `${process.env.RESULTS}/node-${process.pid}.jsonl`;

/** @param {AsyncIterable<import("node:test/reporters").TestEvent>} events */
export default async function* report(events) {
  /** @type {string[]} The names of the running test and of those around it. */
  const path = [];
  for await (const { type, data } of events) {
    if (type === "test:start") {
      path.splice(data.nesting, Infinity, data.name);
    } else if (type === "test:stderr") {
      yield data.message;
    } else if ((type === "test:pass" || type === "test:fail") && data.details.type !== "suite") {
      const file = relative(".", data.file ?? ".");
      // Node reports a file in which no test ran as if the file were a test.
      if (data.nesting === 0 && relative(".", data.name) === file) continue;
      const name = `${file}::${[...path.slice(0, data.nesting), data.name].join(" ")}`;
      const status = data.skip || data.todo ? "skipped" : type.slice("test:".length);
      appendFileSync(results, `${JSON.stringify({ name, status })}\n`);
      if (type === "test:fail") yield `${name}: ${data.details.error.message}\n`;
    }
  }
}
