// The explorer's page. Its host is a notebook's kernel or a saved report, and answers `ask`.
function mount(root, host) {
  const defaults = () => ({ query: "", order: host.overview.order, filters: {}, bar: null, run: null, other: null, gamma: 0 });
  const search = make("input", { type: "search", className: "rl-search", placeholder: 'Search words or "a phrase"', ariaLabel: "Search" });
  const status = make("div", { className: "rl-status", role: "status" });
  const app = {
    host,
    state: { ...defaults(), ...host.state },
    diagnosis: null,
    shown: null, // the layout and columns on the screen
    room: PAGE_OF_RUNS,
    requests: 0,
    clicks: 0,
    offered: new Set(),
    top: make("header", { className: "rl-top" }),
    controls: make("div", { className: "rl-controls" }),
    chips: make("div", { className: "rl-chips" }),
    count: make("small", { className: "rl-count" }),
    list: make("div", { className: "rl-list", role: "listbox", tabIndex: 0, ariaLabel: "Runs" }),
    tools: make("div", { className: "rl-tools" }),
    scroll: make("div", { className: "rl-scroll", tabIndex: 0 }),
    panel: make("div", { className: "rl-panel" }),
    say: (text) => (status.textContent = text),
    complain: (error) => app.say(error.message),
    guarded: (action) => async (...given) => {
      app.say("");
      await (async () => action(...given))().catch(app.complain);
    },
  };
  const take = ({ runs, orders, sorted_by, labels }) => Object.assign(app, { runs, orders, sortedBy: sorted_by, labels, saved: structuredClone(labels) });
  take(host.overview);
  app.open = app.guarded((...given) => openRun(app, ...given));
  app.page = make("div", { className: "rl rl-explorer tex2jax_ignore mathjax_ignore" }, app.top,
    make("aside", {}, search, app.controls, app.chips, app.count, app.list),
    make("main", {}, app.tools, app.scroll, app.panel, status));
  app.page.setAttribute("data-lm-suppress-shortcuts", "true"); // or JupyterLab takes the arrow keys
  root.replaceChildren(make("div", { className: "rl-frame" }, app.page));

  app.list.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1 }[event.key];
    const next = step && app.state.listed[app.state.listed.indexOf(app.state.run) + step];
    if (step) event.preventDefault();
    if (step && next !== undefined) app.open(next);
  };
  search.oninput = app.guarded(() => {
    app.state.query = search.value;
    return refilter(app);
  });
  const restore = app.guarded(async (given) => {
    app.state = { ...defaults(), ...given };
    search.value = app.state.query;
    drawTop(app);
    drawControls(app);
    await refilter(app, true);
  });

  app.guarded(async () => {
    const wasPartial = host.isPartial; // a large corpus opens with its first runs, and without blame
    if (!host.isLive) app.diagnosis = await host.ask("diagnosis");
    await restore(app.state);
    if (wasPartial) {
      take(await host.ask("overview"));
      host.isPartial = false;
      drawControls(app);
    }
    app.diagnosis ??= await host.ask("diagnosis");
    drawTop(app);
    if (app.state.bar || app.state.query || wasPartial) await refilter(app, true);
    drawList(app);
  })();
  return restore;
}
