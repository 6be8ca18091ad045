// Validates the AsyncAPI document on standard input. Prints one line for each
// error, and exits 1 if there is any.
const fs = require("node:fs");
const { Parser } = require("@asyncapi/parser");

new Parser().parse(fs.readFileSync(0, "utf8")).then(({ document, diagnostics }) => {
  const errors = diagnostics.filter((d) => d.severity === 0);
  for (const e of errors) console.log(`${e.path.join("/")}: ${e.message}`);
  if (errors.length > 0 || !document) process.exit(1);
  console.log(`${document.version()} with ${document.allMessages().length} messages`);
});
