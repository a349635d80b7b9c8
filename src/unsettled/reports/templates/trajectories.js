// One trajectory under one rule: its probes by answer, the stop, and the text on either side.

function viewTrajectories({ kinds, rules, trajectories }) {
  const MAX_LANES = 7;
  const EXCERPT_CHARS = 450;
  const [chooser, ruleChooser] = [byId("trajectory"), byId("trajectory-rule")];
  const judged = (text, correct) => make("b", correct ? "right" : "wrong", text || "no answer");

  function probesOf({ probes }, banks) {
    const all = probes.position.map((_, i) => Object.fromEntries(Object.keys(probes).map((k) => [k, probes[k][i]])));
    return all.filter((probe) => probe.bank === "dense" || banks.includes(probe.bank));
  }

  // Where the model settles on the right answer: the start of the longest run of right probes after the stop.
  function correction(probes, stop) {
    let [run, longest] = [[], []];
    for (const probe of probes.filter(({ position, answer }) => position > stop.position && answer)) {
      run = probe.correct ? [...run, probe] : [];
      if (run.length > longest.length) longest = run;
    }
    return longest[0];
  }

  const offset = (one, position) => Math.round((one.text.length * position) / Math.max(one.text_tokens, 1));

  function excerpt(id, title, one, position, cutFrom) {
    const at = offset(one, position);
    const [start, end] = [Math.max(at - EXCERPT_CHARS, 0), at + EXCERPT_CHARS];
    const cut = Math.min(Math.max(offset(one, cutFrom), start), end);
    const text = (from, to) => one.text.slice(from, to).replace(/\n{2,}/g, "\n");
    const part = (from, to) => [text(from, Math.min(cut, to)), make("span", "skipped", text(Math.max(cut, from), to))];
    byId(`${id}-title`).textContent = title;
    byId(id).replaceChildren(
      start ? "…" : "", ...part(start, at), make("mark", "", whole(position)), ...part(at, end),
      end < one.text.length ? "…" : "",
    );
  }

  function lanes(probes, stop) {
    const byAnswer = new Map();
    for (const probe of probes) byAnswer.set(probe.answer, [...(byAnswer.get(probe.answer) ?? []), probe]);
    const weight = (own) => own.length + 1e6 * (own[0].answer === stop.answer) + 1e3 * own[0].correct;
    const ranked = [...byAnswer.values()].sort((a, b) => weight(b) - weight(a));
    const named = ranked.splice(0, ranked.length > MAX_LANES ? MAX_LANES - 1 : MAX_LANES);
    named.sort((a, b) => a[0].position - b[0].position);
    const found = named.map((own) => [judged(own[0].answer, own[0].correct), own]);
    return ranked.length ? [...found, [`${ranked.length} others`, ranked.flat()]] : found;
  }

  function drawStream(one, probes, stop, cutFrom) {
    const place = (element, position) => {
      element.style.left = percent(position / Math.max(one.tokens, 1));
      return element;
    };
    const mark = (probe) => {
      const dot = place(make("span", `dot ${probe.bank} ${probe.correct ? "right" : "wrong"}`), probe.position);
      const confidence = probe.confidence === null ? "" : `, confidence ${probe.confidence.toFixed(4)}`;
      dot.addEventListener("pointerenter", () => {
        byId("probe").textContent = `${probe.bank} probe at ${whole(probe.position)}: ${probe.answer || "no answer"}${confidence}`;
      });
      dot.addEventListener("click", () => excerpt("later", "At the chosen probe", one, probe.position, cutFrom));
      return dot;
    };
    const shade = () => (stop.position === null ? "" : place(make("span", "cut"), stop.position));
    const rows = lanes(probes, stop).flatMap(([name, own]) => [
      make("div", "answer", name),
      make("div", "lane", shade(), ...own.map(mark)),
    ]);
    const axis = make("div", "axis", make("span", "", "0"), make("span", "", `${whole(one.tokens)} tokens`));
    byId("stream").replaceChildren(...rows, make("div", ""), axis);
    byId("probe").textContent = probes.length ? "Point at a probe, or click it to read there." : "It has no probes.";
  }

  function show() {
    const one = trajectories[chooser.value];
    const stop = one.stops.find(({ rule }) => rule === Number(ruleChooser.value));
    const probes = probesOf(one, rules[stop.rule].banks);
    const cutFrom = stop.position ?? one.text_tokens;
    const paid = `${whole(stop.probe_tokens)} tokens of probes`;
    byId("trajectory-rule-id").textContent = rules[stop.rule].rule_id;
    byId("problem").textContent = one.problem;
    byId("outcome").replaceChildren(
      ...(stop.position === null
        ? [`The rule never stops, and pays for ${paid}. `]
        : [`After ${paid}, the rule stops at token ${whole(stop.position)} with `, judged(stop.answer, stop.correct), ". "]),
      ...(one.finished
        ? [`Left alone, the model finishes at ${whole(one.tokens)} with `, judged(one.final_answer, one.correct)]
        : [`Left alone, the model is cut off at ${whole(one.tokens)}, which counts as wrong`]),
      ". The reference is ", make("b", "", one.reference), ".",
    );
    drawStream(one, probes, stop, cutFrom);

    excerpt("at-stop", stop.position === null ? "How it begins" : "Where the rule stops", one, stop.position ?? 0, cutFrom);
    const lost = stop.position !== null && !stop.correct && one.correct;
    const turn = lost && correction(probes, stop);
    if (turn) excerpt("later", "The correction that it cut off", one, turn.position, cutFrom);
    else excerpt("later", lost ? "The ending that it cut off" : "How it ends", one, one.tokens, cutFrom);
    const cut = offset(one, cutFrom);
    byId("whole-text").replaceChildren(one.text.slice(0, cut), make("span", "skipped", one.text.slice(cut)));
  }

  function choose() {
    const { stops, rule: telling } = trajectories[chooser.value];
    ruleChooser.replaceChildren(...stops.map(({ rule }) => new Option(rules[rule].title, rule, false, rule === telling)));
    show();
  }

  for (const [kind, label] of Object.entries(kinds)) {
    const options = trajectories.flatMap((one, i) => (one.kind === kind ? new Option(one.trajectory_id, i) : []));
    if (options.length) chooser.append(Object.assign(make("optgroup", "", ...options), { label }));
  }
  chooser.addEventListener("change", choose);
  byId("next-trajectory").addEventListener("click", () => {
    chooser.selectedIndex = (chooser.selectedIndex + 1) % chooser.length;
    choose();
  });
  ruleChooser.addEventListener("change", show);
  choose();
}

if (byId("trajectory-data")) viewTrajectories(dataOf(byId("trajectory-data")));
