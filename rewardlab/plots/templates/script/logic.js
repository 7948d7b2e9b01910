// What needs no browser: searching, filtering, folding and formatting.
const FOLD_FROM = 3; // equal rows that are worth hiding

function signed(value, digits = 2) {
  const size = Math.abs(value).toFixed(digits);
  return Number(size) ? (value > 0 ? "+" : "−") + size : size;
}
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (number) => number.toLocaleString("en");
const colour = (value, reach) => `rgba(${value > 0 ? "0,114,178" : "213,94,0"},${(0.6 * Math.min(Math.abs(value) / reach, 1)).toFixed(2)})`;

// Words, and "phrases in quotes".
const termsOf = (query) => [...query.toLowerCase().matchAll(/"([^"]+)"|[^\s"]+/g)].map((match) => match[1] ?? match[0]);

const asSearched = (term) => term.replace(/\*\*|`/g, "").replace(/\s*([[\]{},:])\s*/g, "$1");

function returnsOf(rewards, gamma) {
  const returns = [...rewards];
  for (let turn = returns.length - 2; turn >= 0; turn--) returns[turn] += gamma * returns[turn + 1];
  return returns;
}

const meets = (run, filters) => Object.entries(filters).every(([name, value]) => !value || run.facets[name]?.includes(value));

// The runs of this order that meet the filters, the bar and the search. A task that the search names comes first.
function listedRuns(order, runs, { filters, query }, bar, textsOf) {
  const terms = termsOf(query).map(asSearched);
  const isFound = (index) => terms.every((term) => textsOf(index).some((text) => text?.includes(term)));
  const listed = order.filter((index) => (!bar || index in bar.runs) && meets(runs[index], filters) && isFound(index));
  const isNamed = (index) => runs[index].task.toLowerCase() === query.trim().toLowerCase();
  return terms.length ? listed.sort((a, b) => isNamed(b) - isNamed(a)) : listed;
}

// Each bar's share of the failures of one source, or as given without one. A bar that lists no run is left out.
function sharesOf(bars, runs, source) {
  const isOwn = (index) => index in runs && meets(runs[index], { source });
  const failures = (indexes) => indexes.filter((index) => isOwn(index) && runs[index].passed === false).length;
  const every = failures(Object.keys(runs)) || 1;
  const shown = bars.map((bar, place) => ({ ...bar, place })).filter((bar) => Object.keys(bar.runs).some(isOwn));
  return source ? shown.map((bar) => ({ ...bar, about: "", share: failures(Object.keys(bar.runs)) / every })).sort((a, b) => b.share - a.share) : shown;
}

function passRate(runs, source) {
  const graded = Object.values(runs).filter((run) => meets(run, { source }) && run.passed !== null);
  const passes = graded.filter((run) => run.passed).length;
  return graded.length > 0 && `${source}: ${percent(passes / graded.length)} of ${counted(graded.length)} runs passed. ${counted(graded.length - passes)} failed.`;
}

// The stretches [start, end) to hide. One row at each end of a stretch of equal rows stays, as context.
function foldsOf(isEqual) {
  const folds = [];
  for (let start = 0, end = 0; start < isEqual.length; start = end + 1) {
    for (end = start; isEqual[end]; ) end++;
    if (end - start - 2 >= FOLD_FROM) folds.push([start + 1, end - 1]);
  }
  return folds;
}

// Only the spaces change, so that no long number is rounded. Other text is returned as it is.
function indentedJson(text) {
  try {
    if (text.length < 80 || typeof JSON.parse(text) !== "object") return text;
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(depth)}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + line();
    if (token === "}" || token === "]") return depth--, line() + token;
    return { ",": `,${line()}`, ":": ": " }[token] ?? token.trim();
  });
}

const isDiff = (text) => /^(diff --git |@@ -\d|\*\*\* Begin Patch)/m.test(text);
const diffClass = (line) => (/^(diff |@@|\+\+\+ |--- |\*\*\* )/.test(line) ? "rl-hunk" : { "+": "rl-added", "-": "rl-removed" }[line[0]] ?? "");
