// The explorer's page. Its host is a notebook's kernel or a saved report, and answers `ask`.
// Markup from the host was escaped there; any other text is set as text.
const PAGE_OF_RUNS = 200;
const SHOWN_BARS = 4;
const FOLD_FROM = 3; // equal rows in a stretch
const TO_LABEL = "most to learn from a label";

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}
const markup = (tag, className, innerHTML) => make(tag, { className, innerHTML });
const button = (text, onclick, className = "") => make("button", { type: "button", onclick, className }, text);
const signed = (value) => (Math.abs(value) < 0.005 ? "0.00" : (value > 0 ? "+" : "−") + Math.abs(value).toFixed(2));
const percent = (share) => `${Math.round(100 * share)}%`;

function menu(name, options, value, onchange) {
  const select = make("select", { name, onchange: () => onchange(select.value) }, options.map(([own, text]) => new Option(text, own)));
  select.value = value;
  return make("label", {}, make("small", {}, name), select);
}

// Words, and "phrases in quotes".
const termsOf = (query) => [...query.toLowerCase().matchAll(/"([^"]+)"|[^\s"]+/g)].map((match) => match[1] ?? match[0]);

function markTerms(root, terms) {
  if (!terms.length) return;
  const pattern = new RegExp(`(${terms.map((term) => term.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join("|")})`, "i");
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) if (pattern.test(walker.currentNode.data)) nodes.push(walker.currentNode);
  for (const node of nodes.filter((node) => !node.parentElement.closest("summary, .rl-head"))) {
    node.parentElement.closest("details")?.setAttribute("open", "");
    node.replaceWith(...node.data.split(pattern).map((part, i) => (i % 2 ? make("mark", {}, part) : part)));
  }
}

function returnsOf(rewards, gamma) {
  const returns = [...rewards];
  for (let turn = returns.length - 2; turn >= 0; turn--) returns[turn] += gamma * returns[turn + 1];
  return returns;
}
const colour = (value, reach) => `rgba(${value > 0 ? "0,114,178" : "213,94,0"},${(0.6 * Math.min(Math.abs(value) / reach, 1)).toFixed(2)})`;

function mount(root, host) {
  let { runs, orders } = host.overview;
  const defaults = () => ({ query: "", order: host.overview.order, filters: {}, bar: null, run: null, other: null, gamma: 0 });
  let state = { ...defaults(), ...host.state };
  let diagnosis = null;
  let texts = null;
  let shown = null; // the layout and columns on the screen
  let room = PAGE_OF_RUNS;
  let requests = 0;

  const top = make("header", { className: "rl-top" });
  const search = make("input", { type: "search", className: "rl-search", placeholder: 'Search words or "a phrase"', ariaLabel: "Search" });
  const controls = make("div", { className: "rl-controls" });
  const count = make("small", { className: "rl-count" });
  const list = make("div", { className: "rl-list", role: "listbox", tabIndex: 0, ariaLabel: "Runs" });
  const tools = make("div", { className: "rl-tools" });
  const scroll = make("div", { className: "rl-scroll", tabIndex: 0 });
  const panel = make("div", { className: "rl-panel" });
  const status = make("div", { className: "rl-status", role: "status" });
  const page = make(
    "div",
    { className: "rl rl-explorer tex2jax_ignore mathjax_ignore" },
    top,
    make("aside", {}, search, controls, count, list),
    make("main", {}, tools, scroll, panel, status),
  );
  page.setAttribute("data-lm-suppress-shortcuts", "true"); // or JupyterLab takes the arrow keys
  root.replaceChildren(page);

  const say = (text) => (status.textContent = text);
  const guarded = (action) => async (...given) => {
    say("");
    try {
      await action(...given);
    } catch (error) {
      say(error.message);
    }
  };
  const chosenBar = () => state.bar && diagnosis?.[state.bar[0]][state.bar[1]];

  // ---- The top: the pass rate, the verdict, and the bars that filter

  function bars(group, title, hint) {
    const rows = diagnosis[group].map((bar, place) => {
      const isChosen = state.bar?.[0] === group && state.bar[1] === place;
      const row = button([markup("span", "", bar.name), make("b", {}, percent(bar.share))], () => {
        state.bar = isChosen ? null : [group, place];
        drawTop();
        top.querySelector(`.rl-${group}`).children[place].focus();
        refilter();
      }, "rl-bar");
      Object.assign(row, { title: `${row.firstChild.textContent}\n${bar.about}`, ariaPressed: isChosen });
      row.style.setProperty("--share", percent(bar.share));
      return row;
    });
    const more = rows.length > SHOWN_BARS ? `; scroll for all ${rows.length}` : "";
    const heading = make("div", {}, make("b", {}, title), make("small", { title: diagnosis.caution }, ` ${hint}${more}`));
    return rows.length > 0 && make("section", {}, heading, make("div", { className: `rl-bars rl-${group}` }, rows));
  }

  function drawTop() {
    const { headline, notes } = host.overview;
    const folded = (className, summary, body) => make("details", { className }, make("summary", {}, summary), body);
    top.replaceChildren(
      make("div", { className: "rl-line" }, make("b", { className: "rl-headline" }, headline),
        notes.length > 0 && folded("rl-notes", `${notes.length} note${notes.length > 1 ? "s" : ""}`, make("ul", {}, notes.map((note) => make("li", {}, note))))),
      ...[diagnosis?.verdict && folded("rl-verdict", `The reward. ${diagnosis.verdict.line}`, markup("div", "", diagnosis.verdict.html))].filter(Boolean),
      diagnosis
        ? make("div", { className: "rl-groups" }, bars("causes", "Causes", "share of failures"), bars("findings", "Habits", "share of failures that show each"))
        : make("small", {}, "Looking for causes…"),
    );
  }

  // ---- The list

  function drawControls() {
    const facets = {};
    for (const run of Object.values(runs)) {
      for (const [name, values] of Object.entries(run.facets)) for (const value of values) (facets[name] ??= new Set()).add(value);
    }
    const filters = Object.entries(facets)
      .filter(([name, values]) => values.size > 1 || name === "failed call")
      .map(([name, values]) =>
        menu(name, [["", "any"], ...[...values].sort().map((value) => [value, value])], state.filters[name] ?? "", (value) => {
          state.filters[name] = value;
          refilter();
        }),
      );
    const order = menu("order", Object.keys(orders).map((name) => [name, name]), state.order, (value) => {
      state.order = value;
      refilter();
    });
    const open = Object.values(state.filters).some(Boolean);
    controls.replaceChildren(order, ...(filters.length ? [make("details", { open }, make("summary", {}, "Filters"), filters)] : []));
    search.value = state.query;
  }

  async function refilter(keepsRun = false) {
    const terms = termsOf(state.query);
    if (terms.length) texts ??= await host.ask("texts");
    const filters = Object.entries(state.filters).filter(([, value]) => value);
    const bar = chosenBar();
    state.listed = orders[state.order].filter(
      (index) =>
        (!bar || index in bar.runs) &&
        filters.every(([name, value]) => runs[index].facets[name]?.includes(value)) &&
        terms.every((term) => texts[index].includes(term) || diagnosis?.blamed[index]?.[1].includes(term)),
    );
    const isNamed = (index) => runs[index].task.toLowerCase() === state.query.trim().toLowerCase();
    if (terms.length) state.listed.sort((a, b) => isNamed(b) - isNamed(a));
    room = PAGE_OF_RUNS;
    if (keepsRun && state.listed.includes(state.run)) return open(state.run, state.other);
    return open(state.listed[0] ?? null);
  }

  function item(index) {
    const run = runs[index];
    const mark = run.passed === null ? ["", "○", "no outcome"] : run.passed ? ["rl-good", "✓", "passed"] : ["rl-bad", "✗", "failed"];
    const figures = [run.passed === null && run.probability !== null && `p ${run.probability.toFixed(2)}`, run.total !== null && signed(run.total)];
    const cause = diagnosis?.blamed[index]?.[0];
    return make(
      "div",
      { className: "rl-item", role: "option", ariaSelected: index === state.run, title: run.request, onclick: () => open(index) },
      make("div", {}, make("span", { className: `rl-mark ${mark[0]}`, title: mark[2] }, mark[1]), make("b", {}, run.task), make("small", {}, run.title),
        run.labelled && make("span", { className: "rl-labelled", title: "has your labels" }, "✎"),
        make("span", { className: "rl-figure", title: "total reward" }, figures.filter(Boolean).join(" · "))),
      cause && cause !== "unexplained" ? markup("small", "", cause) : make("small", {}, run.request),
    );
  }

  function drawList() {
    const { listed } = state;
    room = Math.max(room, listed.indexOf(state.run) + 1);
    const more = button(`Show more of the ${listed.length.toLocaleString("en")}`, () => {
      room += PAGE_OF_RUNS;
      drawList();
    });
    list.replaceChildren(...listed.slice(0, room).map(item), ...(listed.length > room ? [more] : []));
    count.textContent = `${listed.length.toLocaleString("en")} of ${Object.keys(runs).length.toLocaleString("en")} runs`;
    const current = list.querySelector('[aria-selected="true"]');
    const below = current ? current.offsetTop + current.offsetHeight - list.clientHeight : 0;
    if (current) list.scrollTop = Math.min(Math.max(list.scrollTop, below), current.offsetTop);
  }

  list.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1 }[event.key];
    const next = step && state.listed[state.listed.indexOf(state.run) + step];
    if (step) event.preventDefault();
    if (step && next !== undefined) open(next);
  };
  search.oninput = guarded(() => {
    state.query = search.value;
    return refilter();
  });

  // ---- The transcripts

  const open = guarded(async (run, other = null, turn = null) => {
    Object.assign(state, { run, other });
    if (!host.isPartial) host.remember(state);
    drawList();
    panel.replaceChildren();
    const request = ++requests;
    if (run === null) {
      shown = null;
      tools.replaceChildren();
      return scroll.replaceChildren(make("p", {}, "No run matches. Clear the search, a filter or the chosen bar."));
    }
    scroll.classList.add("rl-waiting");
    const answer = host.first?.layout.runs.at(-1) === run ? host.first : await host.ask("view", { run, other });
    host.first = null;
    if (request !== requests) return; // another run was chosen meanwhile
    const columns = answer.layout.runs.map((index) => ({ index, ...answer.columns[index] }));
    if (answer.layout.changed) columns[1] = { index: run, ...answer.layout.changed };
    shown = { run, layout: answer.layout, columns };
    drawTools();
    drawView(turn ?? chosenBar()?.runs[run]);
  });

  function drawTools() {
    const { run, layout, columns } = shown;
    const siblings = orders.id.filter((index) => runs[index].task === runs[run].task && index !== run);
    const outcome = (index) => ({ true: ": passed", false: ": failed", null: "" })[runs[index].passed];
    const choices = [[run, "nothing"], ...siblings.map((index) => [index, runs[index].title + outcome(index)])];
    const gamma = make("input", { type: "number", className: "rl-gamma", min: 0, max: 1, step: 0.1, value: state.gamma });
    gamma.onchange = () => {
      state.gamma = Math.min(Math.max(Number(gamma.value) || 0, 0), 1);
      host.remember(state);
      drawRewards();
    };
    const save = (suffix) => guarded(async () => {
      const said = await host.ask("save", { suffix });
      diagnosis = await host.ask("diagnosis"); // saving a page runs the probes, which the verdict then has
      drawTop();
      say(said);
    });
    const key = make("small", { className: "rl-key" }, "reward: low ", make("i"), " high");
    tools.replaceChildren(...[
      make("b", { className: "rl-task" }, `Task ${runs[run].task}`),
      host.isLive && siblings.length > 0 && !layout.changed && menu("beside", choices, layout.runs[0], (value) => open(run, Number(value))),
      columns[0].rewards.length > 0 && [key, make("label", { title: "The discount. Above 0, turns show returns." }, make("small", {}, "γ"), gamma)],
      host.isLive && layout.changed && button("Undo", guarded(() => change("undo", {}))),
      host.isLive && [TO_LABEL in orders && button("Next to label", nextToLabel), button("PDF", save(".pdf")), button("Save page", save(".html"))],
    ].flat().filter(Boolean));
  }

  function cell(column, turn, isLast) {
    if (turn === null) return make("td", { className: "rl-absent" });
    const element = markup("td", turn === column.blamed ? "rl-blamed" : "", column.cells[turn]);
    element.dataset.turn = turn;
    const actions = element.querySelector(".rl-actions");
    if (host.canEdit && isLast) actions.append(button("edit", guarded(() => drawEditor(turn))));
    for (const [text, label] of host.isLive && column.labels ? [["good", 1], ["bad", -1]] : []) {
      // The run and turn are those under the pointer, however long the kernel takes.
      const choice = button(text, guarded(async () => {
        const answer = await host.ask("label", { run: column.index, turn, label });
        column.labels = answer.labels;
        runs[column.index].labelled = true;
        for (const own of actions.querySelectorAll("[data-label]")) own.ariaPressed = Math.sign(answer.labels[turn]) === Number(own.dataset.label);
        drawList();
        say(answer.said);
      }));
      choice.dataset.label = label;
      choice.ariaPressed = Math.sign(column.labels[turn]) === label;
      actions.append(choice);
    }
    if (!host.isLive && column.labels?.[turn]) actions.append(make("small", {}, column.labels[turn] > 0 ? "labelled good" : "labelled bad"));
    return element;
  }

  function drawView(startTurn) {
    const { layout, columns } = shown;
    const own = columns.length - 1;
    const rows = layout.rows.map((row) => make("tr", {}, row.map((turn, x) => cell(columns[x], turn, x === own))));
    const rowOf = (x, turn) => rows[layout.rows.findIndex((row) => row[x] === turn)];
    const body = make("tbody", {}, rows, make("tr", {}, columns.map((column) => markup("td", "", column.closing))));
    const blamed = columns[own].blamed === null ? null : rowOf(own, columns[own].blamed);
    const outlined = layout.outline && rows[layout.outline.row];
    if (outlined) {
      outlined.lastChild.className = outlined.lastChild.className.replace("rl-absent", "");
      outlined.lastChild.insertAdjacentHTML(outlined === blamed ? "beforeend" : "afterbegin", layout.outline.html);
    }
    for (const argument of blamed?.querySelectorAll(".rl-argument") ?? []) {
      argument.classList.toggle("rl-differs", layout.differing?.includes(argument.dataset.name) ?? false);
    }
    markTerms(body, termsOf(state.query));
    const chosen = startTurn === null || startTurn === undefined ? null : rowOf(own, startTurn);
    const hit = [...body.querySelectorAll("mark")].sort((a, b) => b.closest("td").cellIndex - a.closest("td").cellIndex)[0];
    chosen?.lastChild.classList.add("rl-chosen");
    const start = hit?.closest("tr") ?? chosen ?? blamed ?? outlined ?? (layout.changed && rows[layout.same.indexOf(false)]);
    foldEqualRows(rows, rows.map((row, y) => layout.same[y] && ![start, blamed, outlined].includes(row) && !row.querySelector("mark")));

    const heads = columns.map((column, x) => {
      const strip = column.cells.map((_, turn) => {
        const step = make("span", { title: `turn ${turn}`, className: column.failed[turn] ? "rl-failure" : "", onclick: () => jump(rowOf(x, turn)) }, turn === column.blamed && "◆");
        step.dataset.turn = turn;
        return step;
      });
      const head = markup("th", "", column.head);
      head.firstElementChild.after(make("div", { className: "rl-strip" }, strip));
      return head;
    });
    const table = make("table", {}, make("thead", {}, make("tr", {}, heads)), body);
    scroll.className = "rl-scroll";
    scroll.replaceChildren(markup("div", "", columns[own].goal), table);
    drawRewards();
    // A widget is made before it is on the page, and has no size until then.
    const sized = new ResizeObserver(() => {
      if (!scroll.clientHeight) return;
      sized.disconnect();
      scroll.scrollTop = 0;
      if (start) jump(start, hit ?? start.lastChild.querySelector(".rl-outline:first-child, .rl-turn"));
    });
    sized.observe(scroll);
  }

  function foldEqualRows(rows, canFold) {
    for (let start = 0, end = 0; start < rows.length; start = end + 1) {
      for (end = start; canFold[end]; ) end++;
      const hidden = rows.slice(start + 1, end - 1); // one at each end stays, as context
      if (hidden.length < FOLD_FROM) continue;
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
  function jump(row, target = null) {
    row.unfold?.();
    const frame = scroll.getBoundingClientRect();
    const head = scroll.querySelector("thead").offsetHeight;
    const place = (element) => element.getBoundingClientRect().top - frame.top - head;
    const free = frame.height - head;
    scroll.scrollTop += Math.max(place(row) - 6, target ? place(target) - free / 3 : -Infinity);
  }

  function drawRewards() {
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

  // ---- Labelling and editing

  const offered = new Set();
  async function nextToLabel() {
    offered.add(state.run);
    const next = orders[TO_LABEL].find((index) => !offered.has(index) && !runs[index].labelled && state.listed.includes(index));
    if (next === undefined) return say("Every listed run was offered.");
    open(next);
  }

  async function change(question, given, turn = null) {
    const { run } = shown;
    const wasExplained = panel.querySelector(".rl-part");
    await host.ask(question, { run, ...given });
    await open(run, state.other, turn);
    if (turn !== null) await drawEditor(turn, wasExplained);
  }

  async function drawEditor(turn, explains = false) {
    const { run } = shown;
    const form = await host.ask("form", { run, turn });
    if (shown.run !== run) return;
    const field = (name, value) => make("label", {}, make("small", {}, name), make(name === "tool" ? "input" : "textarea", { name, value, rows: 2 }));
    const calls = make("div", {});
    const addCall = (call, was) => {
      const row = make("div", { className: "rl-edit-call", was }, field("tool", call.name), field("arguments", call.arguments), field("result", call.result));
      row.append(button("remove", () => row.remove()));
      calls.append(row);
    };
    form.calls.forEach(addCall);
    const text = field("text", form.text);
    const parts = make("div", { className: "rl-parts" });
    const rescore = () => {
      const value = (row, name) => row.querySelector(`[name=${name}]`).value;
      const made = [...calls.children].map((row) => ({ was: row.was, name: value(row, "tool"), arguments: value(row, "arguments"), result: value(row, "result") }));
      return change("edit", { turn, text: text.lastChild.value, calls: made }, turn);
    };
    const explain = async () => {
      const effects = await host.ask("why", { run, turn });
      const reach = Math.max(...effects.map(([, amount]) => Math.abs(amount)), 1e-9);
      parts.replaceChildren(...effects.map(([name, amount]) =>
        make("span", { className: "rl-part", style: `background:${colour(amount, reach)}` }, markup("span", "", name), make("b", {}, signed(amount)))));
    };
    const probes = menu("probe", [["", "choose"], ...form.probes.map((name) => [name, name])], "", guarded((name) => change("probe", { name })));
    const actions = [
      button("Rescore", guarded(rescore)),
      button("Add a call", () => addCall({ name: "", arguments: "{}", result: "" }, null)),
      button("Why this reward?", guarded(explain)),
      probes,
      button("Close", () => panel.replaceChildren()),
    ];
    panel.replaceChildren(make("div", { className: "rl-tools" }, make("b", {}, `Edit turn ${turn}`), actions), parts, text, calls);
    if (explains) await explain();
  }

  const restore = guarded(async (given) => {
    state = { ...defaults(), ...given };
    drawTop();
    drawControls();
    await refilter(true);
  });

  guarded(async () => {
    const wasPartial = host.isPartial; // a large corpus opens with its first runs, and without blame
    if (!host.isLive) diagnosis = await host.ask("diagnosis");
    await restore(state);
    if (wasPartial) {
      ({ runs, orders } = await host.ask("overview"));
      host.isPartial = false;
      drawControls();
    }
    diagnosis ??= await host.ask("diagnosis");
    drawTop();
    if (state.bar || wasPartial) await refilter(true);
    drawList();
  })();
  return restore;
}
