
const GONE = "The kernel that made this explorer is gone. Run its cell again.";

export default {
  render({ model, el }) {
    const waiting = new Map();
    const view = Math.random().toString(36).slice(2); // one widget may be shown twice
    let asked = 0;
    let isRemembering = false;
    model.on("msg:custom", ({ id, result, error }) => {
      const [resolve, reject] = waiting.get(id) ?? [];
      waiting.delete(id);
      if (resolve) error ? reject(new Error(error)) : resolve(JSON.parse(result));
    });
    // A kernel that restarts while it is busy never answers the questions that were waiting.
    model.on("comm_live_update", () => {
      for (const [, reject] of waiting.values()) reject(new Error(GONE));
      waiting.clear();
    });
    const { overview, first, can_edit, is_partial } = JSON.parse(model.get("start"));
    const restore = mount(el, {
      overview,
      first,
      state: model.get("state"),
      isPartial: is_partial,
      isLive: true,
      canEdit: can_edit,
      ask: (question, given = {}) =>
        new Promise((...ends) => {
          const id = `${view}-${asked++}`;
          waiting.set(id, ends);
          try {
            model.send({ id, ask: question, with: given });
          } catch {
            throw new Error(GONE);
          }
        }),
      remember(state) {
        isRemembering = true;
        model.set("state", structuredClone(state));
        try {
          model.save_changes();
        } catch {} // the next question says that the kernel is gone
        isRemembering = false;
      },
    });
    // Only `show` in Python sets a state without the list.
    model.on("change:state", () => isRemembering || model.get("state").listed || restore(model.get("state")));
  },
};
