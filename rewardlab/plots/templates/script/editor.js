// The panel below the runs: why a turn earns its reward, and what an edit of it would earn.
async function change(app, question, given, turn = null) {
  const { run } = app.shown;
  await app.host.ask(question, { run, ...given });
  await app.open(run, app.state.other, turn);
  if (turn !== null) await drawEditor(app, turn);
}

const panelHead = (app, title, ...actions) =>
  make("div", { className: "rl-tools" }, make("b", {}, title), actions, button("Close", () => app.panel.replaceChildren()));

async function drawReasons(app, turn) {
  const { run } = app.shown;
  const parts = await app.host.ask("why", { run, turn });
  if (app.shown.run !== run) return;
  const reward = app.shown.columns.at(-1).rewards[0][turn];
  const rest = parts.reduce((left, [, amount]) => left - amount, reward);
  const reach = Math.max(...parts.map(([, amount]) => Math.abs(amount)), 1e-9);
  const digits = reach < 0.1 ? 3 : 2;
  const part = ([name, amount]) => make("span", { className: "rl-part", style: `background:${colour(amount, reach)}` }, markup("span", "", name), make("b", {}, signed(amount, digits)));
  const all = Math.abs(rest) < 0.5 * 10 ** -digits ? parts : [...parts, ["all else", rest]];
  app.panel.replaceChildren(panelHead(app, `Why turn ${turn} earns ${signed(reward)}`), make("div", { className: "rl-parts" }, all.map(part), make("b", {}, ` = ${signed(reward)}`)));
}

async function drawEditor(app, turn) {
  const { run } = app.shown;
  const form = await app.host.ask("form", { run, turn });
  if (app.shown.run !== run) return;
  const calls = make("div", {});
  const rescore = app.guarded(() => {
    const value = (row, name) => row.querySelector(`[name=${name}]`).value;
    const made = [...calls.children].map((row) => ({ was: row.was, name: value(row, "tool"), arguments: value(row, "arguments"), result: value(row, "result") }));
    return change(app, "edit", { turn, text: text.lastChild.value, calls: made }, turn);
  });
  const field = (name, value) => make("label", {}, make("small", {}, name), onEnter(make(name === "tool" ? "input" : "textarea", { name, value, rows: 2 }), rescore));
  const addCall = (call, was) => {
    const row = make("div", { className: "rl-edit-call", was }, field("tool", call.name), field("arguments", call.arguments), field("result", call.result));
    row.append(button("remove", () => row.remove()));
    calls.append(row);
  };
  form.calls.forEach(addCall);
  const text = field("text", form.text);
  const probes = menu("apply a probe", [["", "choose"], ...form.probes.map((name) => [name, name])], "", app.guarded((name) => change(app, "probe", { name })));
  const add = button("Add a call", () => addCall({ name: "", arguments: "{}", result: "" }, null));
  app.panel.replaceChildren(panelHead(app, `Edit turn ${turn}`, button("Rescore", rescore), add, probes), text, calls);
}
