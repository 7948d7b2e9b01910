// The top: the pass rate, the verdict, and the bars that filter.
const chosenBar = (app) => app.state.bar && app.diagnosis?.[app.state.bar[0]][app.state.bar[1]];

function bars(app, group, title, hint) {
  const { state } = app;
  const rows = sharesOf(app.diagnosis[group], app.runs, state.filters.source).map((bar) => {
    const isChosen = state.bar?.[0] === group && state.bar[1] === bar.place;
    const choose = app.guarded(() => {
      state.bar = isChosen ? null : [group, bar.place];
      drawTop(app);
      app.top.querySelector(`.rl-${group} [data-place="${bar.place}"]`).focus();
      return refilter(app);
    });
    const row = button([markup("span", "", bar.name), make("b", {}, percent(bar.share))], choose, "rl-bar");
    Object.assign(row, { title: `${row.firstChild.textContent}\n${bar.about}`, ariaPressed: isChosen });
    row.dataset.place = bar.place;
    row.style.setProperty("--share", percent(bar.share));
    return row;
  });
  const heading = make("div", {}, make("b", {}, title), make("small", { title: app.diagnosis.caution }, ` ${hint}${rows.length > 4 ? `; scroll for all ${rows.length}` : ""}`));
  return rows.length > 0 && make("section", {}, heading, make("div", { className: `rl-bars rl-${group}` }, rows));
}

function versusMenu(app, source) {
  const others = new Set(Object.values(app.runs).flatMap((run) => run.facets.source ?? []));
  const choices = [["", "choose"], ...[...others].filter((name) => name !== source).sort().map((name) => [name, name])];
  const compare = app.guarded(async (second) => {
    const html = second && (await app.host.ask("versus", { first: source, second }));
    app.top.querySelector(".rl-versus").innerHTML = html;
  });
  return menu("compare with", choices, "", compare);
}

function drawTop(app) {
  const { state, diagnosis, host, page } = app;
  const { headline, notes } = host.overview;
  const { source } = state.filters;
  const folded = (className, summary, body) => make("details", { className }, make("summary", {}, summary), body);
  const toggle = () => {
    state.collapsed = !state.collapsed;
    drawTop(app);
  };
  const line = make("div", { className: "rl-line" },
    make("b", { className: "rl-headline" }, (source && passRate(app.runs, source)) || headline),
    notes.length > 0 && folded("rl-notes", `${notes.length} note${notes.length > 1 ? "s" : ""}`, make("ul", {}, notes.map((note) => make("li", {}, note)))),
    source && host.isLive && versusMenu(app, source),
    make("span", { className: "rl-actions" },
      button(state.collapsed ? "Show summary" : "Hide summary", toggle),
      button("Full screen", app.guarded(() => (document.fullscreenElement ? document.exitFullscreen() : page.requestFullscreen())))));
  const bad = host.overview.is_rated ? "those below the mean" : "failures";
  const summary = !diagnosis ? [make("small", {}, "Looking for causes…")] : [
    diagnosis.verdict && folded("rl-verdict", diagnosis.verdict.line, markup("div", "", diagnosis.verdict.html)),
    make("div", { className: "rl-groups" }, bars(app, "causes", "Causes", `share of ${bad}`), bars(app, "findings", "Habits", `share of ${bad} that show each`)),
  ];
  app.top.replaceChildren(line, make("div", { className: "rl-versus" }), ...(state.collapsed ? [] : summary.filter(Boolean)));
}
