// The frontier is a picture. Each rule's place in it comes with the data, so pointing finds the nearest.

function exploreFrontier({ rules, first, scopes, gates }) {
  const REACH_PX = 40;
  const figures = document.querySelectorAll(".explorer figure");
  const tabs = byId("frontier-scopes").querySelectorAll("button");
  const spots = [...figures].map((figure) => dataOf(figure.querySelector("script")));
  const places = scopes.map((scope) => new Map(scope.rules.map((rule, place) => [rule, place])));
  let [current, held] = [0, first];

  function row(scope, place) {
    const passed = scope.passes[place].map((rank) => gates[rank].name).join(", ");
    return make(
      "tr",
      scope === scopes[current] ? "current" : "",
      make("td", "", scope.label),
      make("td", "number", signed(percent(scope.net_saving[place]))),
      make("td", "number", signed(scope.drop_pp[place].toFixed(2))),
      make("td", passed ? "yes" : "", scope.judged ? passed || "none" : "no verdict"),
    );
  }

  function show(rule) {
    const [scope, place] = [scopes[current], places[current].get(rule)];
    const ring = figures[current].querySelector(".ring");
    ring.hidden = place === undefined;
    let more = `It is not drawn on ${scope.label}.`;
    if (!ring.hidden) {
      [ring.style.left, ring.style.top] = spots[current][place].map(percent);
      more = `On ${scope.label} it saves ${percent(scope.gross_saving[place])} before paying for probes, and `;
      more += `comes out ahead in ${percent(scope.positive_share[place])} of environments.`;
    }
    const headings = ["Scope", "Net saving", "Drop (pp)", "Passes"];
    const head = make("tr", "", ...headings.map((text, i) => make("th", i % 3 ? "number" : "", text)));
    const rows = scopes.flatMap((one, i) => (places[i].has(rule) ? row(one, places[i].get(rule)) : []));
    byId("rule-card").replaceChildren(
      make("code", "rule", rules[rule]),
      make("table", "", head, ...rows),
      make("p", "aside", more),
    );
  }

  function nearest({ clientX, clientY, currentTarget }) {
    const box = currentTarget.getBoundingClientRect();
    let [rule, least] = [held, REACH_PX];
    spots[current].forEach(([x, y], place) => {
      const distance = Math.hypot(box.left + x * box.width - clientX, box.top + y * box.height - clientY);
      if (distance < least) [rule, least] = [scopes[current].rules[place], distance];
    });
    return rule;
  }

  function walk(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const { frontier, rules: own } = scopes[current];
    const from = places[current].get(held) ?? 0;
    const next = step > 0 ? frontier.find((place) => place > from) : frontier.findLast((place) => place < from);
    show((held = own[next] ?? held));
  }

  function open(index) {
    showOnly(figures, (current = index));
    tabs.forEach((tab, i) => tab.setAttribute("aria-pressed", i === index));
    show(held);
  }

  tabs.forEach((tab, index) => tab.addEventListener("click", () => open(index)));
  for (const plot of document.querySelectorAll(".plot")) {
    plot.addEventListener("pointermove", (event) => show(nearest(event)));
    plot.addEventListener("pointerleave", () => show(held));
    plot.addEventListener("click", (event) => show((held = nearest(event))));
    plot.addEventListener("keydown", walk);
  }
  open(0);
}

if (byId("frontier-data")) exploreFrontier(dataOf(byId("frontier-data")));
