import { h } from "../dom.js";
import { heading } from "../parts.js";
import { state } from "../state.js";
import { taskView } from "../tasks.js";

export function activityPage() {
  const ifEmpty =
    "What you start in the console shows here, as the command that does it. It goes on when you close the tab.";
  const tasks = state.tasks.toReversed().map((task) => taskView(task));
  return [heading("Activity"), tasks.length ? tasks : h("p.empty", {}, ifEmpty)];
}
