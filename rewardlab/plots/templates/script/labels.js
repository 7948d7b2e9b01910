// The user's labels. A click shows at once, and says what the label is to be, so a slow kernel changes nothing.
const TO_LABEL = "most to learn from a label";

function labelButtons(app, run, turn) {
  const current = () => Math.sign(app.labels[run]?.[turn] ?? 0);
  if (!app.host.isLive) return current() ? [make("small", {}, `you labelled it ${current() > 0 ? "good" : "bad"}`)] : [];
  return [["good", 1], ["bad", -1]].map(([text, value]) => {
    const choice = button(text, app.guarded(async () => {
      const label = current() === value ? null : value;
      (app.labels[run] ??= [])[turn] = label;
      app.clicks++;
      drawLabels(app);
      try {
        app.say(await app.host.ask("label", { run, turn, label }));
        (app.saved[run] ??= [])[turn] = label;
      } catch (error) {
        app.labels[run][turn] = app.saved[run]?.[turn];
        drawLabels(app);
        throw new Error(`This label was not saved. ${error.message}`);
      }
      await refreshLabels(app);
    }));
    choice.draw = () => (choice.ariaPressed = current() === value);
    choice.dataset.label = value;
    choice.draw();
    return choice;
  });
}

function drawLabels(app) {
  for (const choice of app.scroll.querySelectorAll("[data-label]")) choice.draw();
  drawList(app);
}

async function refreshLabels(app) {
  const { clicks } = app;
  const labels = await app.host.ask("labels");
  app.saved = structuredClone(labels);
  if (clicks !== app.clicks || JSON.stringify(labels) === JSON.stringify(app.labels)) return;
  app.labels = labels;
  drawLabels(app);
}

function nextToLabel(app) {
  app.offered.add(app.state.run);
  const isOpen = (index) => !app.offered.has(index) && !app.labels[index]?.some(Boolean) && app.state.listed.includes(index);
  const next = app.orders[TO_LABEL].find(isOpen);
  return next === undefined ? app.say("Every listed run was offered.") : app.open(next);
}
