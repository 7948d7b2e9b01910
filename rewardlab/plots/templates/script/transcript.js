// The runs side by side.
async function openRun(app, run, other = null, turn = null) {
  const { host, state, scroll } = app;
  Object.assign(state, { run, other });
  if (!host.isPartial) host.remember(state);
  drawList(app);
  app.panel.replaceChildren();
  const request = ++app.requests;
  if (run === null) {
    app.shown = null;
    app.tools.replaceChildren();
    return scroll.replaceChildren(make("p", {}, "No run matches. Clear the search, a filter or the chosen bar."));
  }
  scroll.classList.add("rl-waiting");
  const isAtHand = other === null && host.first?.layout.runs.at(-1) === run;
  const { layout, columns: byRun } = isAtHand ? host.first : await host.ask("view", { run, other });
  host.first = null;
  if (request !== app.requests) return; // another run was chosen meanwhile
  // The opening view is from when the cell ran. After a reload, the kernel may hold an edit of this run.
  if (isAtHand && host.canEdit) host.ask("view", { run, other }).then((now) => now.layout.changed && request === app.requests && app.open(run), app.complain);
  const columns = layout.runs.map((index) => ({ index, ...byRun[index] }));
  if (layout.changed) columns[1] = { index: run, ...layout.changed };
  app.shown = { run, layout, columns };
  drawTools(app);
  drawView(app, turn ?? chosenBar(app)?.runs[run]);
  if (host.isLive) refreshLabels(app).catch(app.complain); // another explorer may have changed the file
}

function drawTools(app) {
  const { host, runs, state, guarded } = app;
  const { run, layout, columns } = app.shown;
  const siblings = app.orders.id.filter((index) => runs[index].task === runs[run].task && index !== run);
  const outcome = (index) => ({ true: ": passed", false: ": failed", null: "" })[runs[index].passed];
  const choices = [[run, "nothing"], ...siblings.map((index) => [index, runs[index].title + outcome(index)])];
  const gamma = make("input", { type: "number", className: "rl-gamma", min: 0, max: 1, step: 0.1, value: state.gamma });
  gamma.oninput = () => {
    state.gamma = Math.min(Math.max(Number(gamma.value) || 0, 0), 1);
    host.remember(state);
    drawRewards(app);
  };
  const save = (suffix) => guarded(async () => {
    const said = await host.ask("save", { suffix });
    app.diagnosis = await host.ask("diagnosis"); // saving a page runs the probes, which the verdict then has
    drawTop(app);
    app.say(said);
  });
  const key = make("small", { className: "rl-key" }, "reward: low ", make("i"), " high");
  const discount = make("label", { title: "Above 0, each turn shows its return." }, make("small", {}, "discount γ"), onEnter(gamma, gamma.oninput));
  app.tools.replaceChildren(...[
    make("b", { className: "rl-task" }, `${host.overview.is_rated ? "Conversation" : "Task"} ${runs[run].task}`),
    host.isLive && siblings.length > 0 && !layout.changed && menu("beside", choices, layout.runs[0], (value) => app.open(run, Number(value))),
    columns[0].rewards.length > 0 && [key, discount],
    host.isLive && layout.changed && button("Undo", guarded(() => change(app, "undo", {}))),
    host.isLive && [TO_LABEL in app.orders && button("Next to label", () => nextToLabel(app)), button("PDF", save(".pdf")), button("Save page", save(".html"))],
  ].flat().filter(Boolean));
}

function cell(app, column, turn, isLast) {
  if (turn === null) return make("td", { className: "rl-absent" });
  const element = markup("td", turn === column.blamed ? "rl-blamed" : "", column.cells[turn]);
  Object.assign(element.dataset, { turn, title: column.title });
  const actions = element.querySelector(".rl-actions");
  if (app.host.canEdit && isLast) {
    actions.append(button("why?", app.guarded(() => drawReasons(app, turn))), button("edit", app.guarded(() => drawEditor(app, turn))));
  }
  if (!column.is_changed) actions.append(...labelButtons(app, column.index, turn));
  return element;
}

function drawView(app, startTurn) {
  const { scroll } = app;
  const { layout, columns } = app.shown;
  const own = columns.length - 1;
  const rows = layout.rows.map((row) => make("tr", {}, row.map((turn, x) => cell(app, columns[x], turn, x === own))));
  const rowOf = (x, turn) => rows[layout.rows.findIndex((row) => row[x] === turn)];
  const body = make("tbody", {}, rows, make("tr", {}, columns.map((column) => markup("td", "", column.closing))));
  const patches = columns[own].patch && make("div", { className: "rl-patches" },
    [own ? columns[0].patch : "", columns[own].expected_patch].filter(Boolean).slice(0, 1).concat(columns[own].patch).map((html) => markup("div", "", html)));
  const blamed = columns[own].blamed === null ? null : rowOf(own, columns[own].blamed);
  const outlined = layout.outline && rows[layout.outline.row];
  if (outlined) {
    outlined.lastChild.className = outlined.lastChild.className.replace("rl-absent", "");
    outlined.lastChild.insertAdjacentHTML(outlined === blamed ? "beforeend" : "afterbegin", layout.outline.html);
  }
  for (const argument of blamed?.querySelectorAll(".rl-argument") ?? []) {
    argument.classList.toggle("rl-differs", layout.differing?.includes(argument.dataset.name) ?? false);
  }
  for (const part of [body, patches].filter(Boolean)) formatCode(part);
  markTerms(body, termsOf(app.state.query));
  columns.forEach((column, x) => column.words?.forEach(({ reply, reaction }, turn) => {
    shadeWords(rowOf(x, turn).cells[x].querySelector(".rl-response"), reply);
    shadeWords((rowOf(x, turn + 1) ?? body.lastChild).cells[x].querySelector(".rl-heard"), reaction);
  }));
  const chosen = startTurn === null || startTurn === undefined ? null : rowOf(own, startTurn);
  // The step that was chosen or edited stays in view, whatever the search finds.
  const pinned = chosen ?? (layout.changed && rows[layout.same.indexOf(false)]);
  const hit = pinned ? null : [...body.querySelectorAll("mark")].sort((a, b) => b.closest("td").cellIndex - a.closest("td").cellIndex)[0];
  chosen?.lastChild.classList.add("rl-chosen");
  const start = pinned || (hit?.closest("tr") ?? (patches ? null : blamed ?? outlined));
  foldEqualRows(rows, rows.map((row, y) => layout.same[y] && ![start, blamed, outlined].includes(row) && !row.querySelector("mark")));

  const heads = columns.map((column, x) => {
    const strip = column.cells.map((_, turn) => {
      const step = make("span", { title: `turn ${turn}`, className: column.failed[turn] ? "rl-failure" : "", onclick: () => jump(scroll, rowOf(x, turn)) }, turn === column.blamed && "◆");
      step.dataset.turn = turn;
      return step;
    });
    const head = markup("th", "", column.head);
    head.firstElementChild.after(make("div", { className: "rl-strip" }, strip));
    return head;
  });
  if (patches) body.prepend(make("tr", {}, make("td", { colSpan: columns.length }, patches)));
  scroll.className = "rl-scroll";
  scroll.replaceChildren(markup("div", "", columns[own].goal), make("table", {}, make("thead", {}, make("tr", {}, heads)), body));
  drawRewards(app);
  // A widget is made before it is on the page, and has no size until then.
  const sized = new ResizeObserver(() => {
    if (!scroll.clientHeight) return;
    sized.disconnect();
    scroll.scrollTop = 0;
    if (start) jump(scroll, start, hit ?? start.lastChild.querySelector(".rl-outline:first-child, .rl-turn"));
  });
  sized.observe(scroll);
}

function foldEqualRows(rows, canFold) {
  for (const [start, end] of foldsOf(canFold)) {
    const hidden = rows.slice(start, end);
    const unfold = () => {
      for (const row of hidden) row.hidden = false;
      fold.remove();
    };
    const fold = make("tr", { className: "rl-fold" }, make("td", { colSpan: 2 }, button(`${hidden.length} equal steps`, unfold)));
    hidden[0].before(fold);
    for (const row of hidden) Object.assign(row, { hidden: true, unfold });
  }
}

// To the top of a row, unless the target in it would then lie below the screen.
function jump(scroll, row, target = null) {
  row.unfold?.();
  const frame = scroll.getBoundingClientRect();
  const head = scroll.querySelector("thead").offsetHeight;
  const place = (element) => element.getBoundingClientRect().top - frame.top - head;
  const free = frame.height - head;
  scroll.scrollTop += Math.max(place(row) - 6, target ? place(target) - free / 3 : -Infinity);
}

function drawRewards({ shown, state, scroll, tools }) {
  const values = shown.columns.map((column) => column.rewards.map((rewards) => returnsOf(rewards, state.gamma)));
  const reach = Math.max(...values.flatMap((own) => own[0] ?? []).map(Math.abs), 1e-9);
  for (const element of scroll.querySelectorAll("td[data-turn]")) {
    const turn = element.dataset.turn;
    element.querySelectorAll(".rl-reward").forEach((badge, scorer) => {
      badge.dataset.colour ??= badge.style.backgroundColor;
      const value = values[element.cellIndex][scorer][turn];
      badge.textContent = signed(value);
      badge.style.backgroundColor = state.gamma ? colour(value, reach) : badge.dataset.colour;
    });
    const shade = element.querySelector(".rl-reward")?.style.backgroundColor ?? "";
    element.style.setProperty("--shade", shade);
    scroll.querySelectorAll(".rl-strip")[element.cellIndex].children[turn].style.backgroundColor = shade;
  }
  const key = tools.querySelector(".rl-key");
  if (key) key.firstChild.data = `${state.gamma ? "return" : "reward"}: low `;
}
