// @ts-check
// Evaluates the grader's requests beside the agent's JavaScript or TypeScript. Nothing here is trusted.
import { writeSync } from "node:fs";
import { createInterface } from "node:readline";

const replies = Number(process.argv.splice(1)[0]);

/** @param {string[]} paths modules whose exports become globals */
async function load(paths) {
  for (const path of paths) Object.assign(globalThis, await import(path));
}

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {{code: string, names: Record<string, unknown>}} */
  const request = JSON.parse(line);
  Object.assign(globalThis, { load }, request.names);
  let reply;
  try {
    // biome-ignore lint/security/noGlobalEval: evaluating the grader's code is all that this process is for
    reply = JSON.stringify({ value: await globalThis.eval(request.code) });
  } catch (error) {
    reply = JSON.stringify({ raised: error instanceof Error ? error.name : typeof error, message: String(error) });
  }
  writeSync(replies, `${reply}\n`);
}
