// A reporter for node --test that writes one line of JSON for each test.
import { appendFileSync } from "node:fs";
import { relative } from "node:path";

const results = `${process.env.RESULTS}/node-${process.pid}.jsonl`;
const root = process.env.LAB_NAMES_FROM ?? ".";

/** @type {(name: string, status: string) => void} */
const write = (name, status) => appendFileSync(results, `${JSON.stringify({ name, status })}\n`);

/** @param {AsyncIterable<import("node:test/reporters").TestEvent>} events */
export default async function* report(events) {
  /** @type {string[]} The names of the running test and of those around it. */
  const path = [];
  for await (const { type, data } of events) {
    if (type === "test:start") {
      path.splice(data.nesting, Infinity, data.name);
    } else if (type === "test:stderr") {
      yield data.message;
    } else if (type === "test:pass" || type === "test:fail") {
      const file = relative(root, data.file ?? root);
      const error = type === "test:fail" ? data.details.error : undefined;
      const failure = error && "failureType" in error ? error.failureType : undefined;
      // Node reports a file that crashed, or in which no test ran, as if the file were a test.
      const isFile = data.nesting === 0 && relative(root, data.name) === file;
      const name = isFile ? file : `${file}::${[...path.slice(0, data.nesting), data.name].join(" ")}`;
      if (error) yield `${name}: ${error.message}\n`;
      if (isFile || data.details.type === "suite") {
        if (error && !data.todo && failure !== "subtestsFailed") write(name, "fault");
      } else if (data.skip || (data.todo && error) || ("expectFailure" in data && data.expectFailure && !error)) {
        write(name, "skipped");
      } else if (failure === "expectedFailure") {
        write(name, "xpassed");
      } else {
        write(name, error ? "fail" : "pass");
      }
    }
  }
}
