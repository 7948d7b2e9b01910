// The list of runs, with its search, order and filters.
const PAGE_OF_RUNS = 200;

function setFilter(app, name, value) {
  app.state.filters[name] = value;
  drawTop(app);
  return refilter(app);
}

function drawControls(app) {
  const { state } = app;
  const facets = {};
  for (const run of Object.values(app.runs)) {
    for (const [name, values] of Object.entries(run.facets)) for (const value of values) (facets[name] ??= new Set()).add(value);
  }
  const filters = Object.entries(facets)
    .filter(([name, values]) => values.size > 1 || name === "failed call")
    .map(([name, values]) => {
      const choices = [["", "any"], ...[...values].sort().map((value) => [value, value])];
      return menu(name, choices, state.filters[name] ?? "", app.guarded((value) => setFilter(app, name, value)));
    });
  const order = menu("order", Object.keys(app.orders).map((name) => [name, name]), state.order, app.guarded((value) => {
    state.order = value;
    return refilter(app);
  }));
  app.controls.replaceChildren(order, ...(filters.length ? [make("details", {}, make("summary", {}, "Filters"), filters)] : []));
}

async function refilter(app, keepsRun = false) {
  // The texts are asked for once. The search is read after they arrive, since typing goes on meanwhile.
  if (app.state.query) app.texts = await (app.askedTexts ??= app.host.ask("texts"));
  const { state, texts } = app;
  const textsOf = (index) => [texts.own[index], texts.goals[texts.goal_of[index]], app.diagnosis?.blamed[index]?.[1]];
  state.listed = listedRuns(app.orders[state.order], app.runs, state, chosenBar(app), textsOf);
  app.room = PAGE_OF_RUNS;
  if (keepsRun && state.listed.includes(state.run)) return app.open(state.run, state.other);
  return app.open(state.listed[0] ?? null);
}

function item(app, index) {
  const run = app.runs[index];
  const mark = run.passed === null ? ["", "○", "no outcome"] : run.passed ? ["rl-good", "✓", "passed"] : ["rl-bad", "✗", "failed"];
  const sorted = app.sortedBy[app.state.order];
  const figure = sorted ? `${sorted.name} ${sorted.values[index].toFixed(2)}` : run.total !== null && `total ${signed(run.total)}`;
  const cause = app.diagnosis?.blamed[index]?.[0];
  return make("div", { className: "rl-item", role: "option", ariaSelected: index === app.state.run, title: run.request, onclick: () => app.open(index) },
    make("div", {}, !app.host.overview.is_rated && make("span", { className: `rl-mark ${mark[0]}`, title: mark[2] }, mark[1]), make("b", {}, run.task),
      app.labels[index]?.some(Boolean) && make("span", { className: "rl-labelled", title: "has your labels" }, "✎")),
    make("div", {}, make("small", {}, run.title), figure && make("small", { className: "rl-figure" }, figure)),
    cause && cause !== "unexplained" ? markup("small", "", cause) : make("small", {}, run.request));
}

function activeFilters(app) {
  const { state } = app;
  const chip = (text, clear) => button([text, " ✕"], app.guarded(async () => {
    await clear();
    drawControls(app);
  }), "rl-chip");
  const chips = Object.entries(state.filters).filter(([, value]) => value).map(([name, value]) => chip(`${name}: ${value}`, () => setFilter(app, name, "")));
  const clearBar = () => {
    state.bar = null;
    drawTop(app);
    return refilter(app);
  };
  return chosenBar(app) ? [...chips, chip(markup("span", "", chosenBar(app).name), clearBar)] : chips;
}

function drawList(app) {
  const { list } = app;
  const { listed = [], run } = app.state;
  app.room = Math.max(app.room, listed.indexOf(run) + 1);
  const more = button(`Show more of the ${counted(listed.length)}`, () => {
    app.room += PAGE_OF_RUNS;
    drawList(app);
  });
  list.replaceChildren(...listed.slice(0, app.room).map((index) => item(app, index)), ...(listed.length > app.room ? [more] : []));
  app.count.textContent = `${counted(listed.length)} of ${counted(Object.keys(app.runs).length)} ${app.host.overview.is_rated ? "conversations" : "runs"}`;
  app.chips.replaceChildren(...activeFilters(app));
  const current = list.querySelector('[aria-selected="true"]');
  const below = current ? current.offsetTop + current.offsetHeight - list.clientHeight : 0;
  if (current) list.scrollTop = Math.min(Math.max(list.scrollTop, below), current.offsetTop);
}
