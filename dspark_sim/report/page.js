// Tooltips and toggles for the frontier. Users' text is only ever copied as text.
"use strict";
(() => {
  const REACH_PX = 24;
  const GAP_PX = 14;
  const MARGIN_PX = 6;
  const tip = document.getElementById("tip");
  const toggles = [...document.querySelectorAll(".legend input")];
  let current = null;

  function add(parent, tag, text = "", className = "") {
    const element = Object.assign(document.createElement(tag), { textContent: text, className });
    return parent.appendChild(element);
  }

  const isShown = (point) => toggles[point.policy].checked;
  const policyName = (point) => point.row.cells[0].textContent;

  // The row's cells are the policy, the load, the metrics and the warnings.
  function describe(point, others) {
    const headings = point.row.closest("table").tHead.rows[0].cells;
    const cells = [...point.row.cells];
    tip.replaceChildren();
    add(tip, "strong", policyName(point));
    add(tip, "p", point.row.dataset.settings, "quiet");
    const list = add(tip, "dl");
    for (const cell of cells.slice(2, -1)) {
      add(list, "dt", headings[cell.cellIndex].textContent);
      add(list, "dd", cell.textContent);
    }
    if (cells.at(-1).textContent) add(tip, "p", cells.at(-1).textContent, "warning");
    const covered = others.filter((p) => p !== point && Math.hypot(p.x - point.x, p.y - point.y) < 1);
    if (covered.length) {
      const more = covered.length > 1 ? ` and ${covered.length - 1} more` : "";
      add(tip, "p", `Also at this spot: ${policyName(covered[0])}${more}.`, "quiet");
    }
  }

  // Beside the point if there is room, else above or below it, and always inside the window.
  function place() {
    if (!current) return;
    const { x, y } = new DOMPoint(current.x, current.y).matrixTransform(current.svg.getScreenCTM());
    const { clientWidth, clientHeight } = document.documentElement;
    tip.hidden = y < 0 || y > clientHeight;
    const { width, height } = tip.getBoundingClientRect();
    const [right, bottom] = [clientWidth - width - MARGIN_PX, clientHeight - height - MARGIN_PX];
    const beside = [x + GAP_PX, x - GAP_PX - width].find((at) => at >= MARGIN_PX && at <= right);
    const overOrUnder = y > clientHeight / 2 ? y - GAP_PX - height : y + GAP_PX;
    const clamp = (at, most) => `${Math.max(MARGIN_PX, Math.min(at, most))}px`;
    tip.style.left = clamp(beside ?? x - width / 2, right);
    tip.style.top = clamp(beside === undefined ? overOrUnder : y - height / 2, bottom);
  }

  function select(point, others = []) {
    if (point === current) return;
    document.querySelector(".ring")?.remove();
    current = point;
    tip.hidden = !point;
    if (!point) return;
    const ring = point.svg.appendChild(document.createElementNS(point.svg.namespaceURI, "circle"));
    for (const [name, value] of Object.entries({ class: "ring", cx: point.x, cy: point.y, r: 6 })) {
      ring.setAttribute(name, value);
    }
    describe(point, others);
    place();
  }

  function closest(points, distance) {
    return points.reduce((best, p) => (!best || distance(p) < distance(best) ? p : best), null);
  }

  // Left and right go through a policy's loads, up and down through the policies.
  function neighbour(points, key) {
    if (!points.includes(current)) return points[0] ?? null;
    const step = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const own = points.filter((p) => p.policy === current.policy).sort((a, b) => a.x - b.x);
      return own[own.indexOf(current) + step] ?? current;
    }
    const policies = [...new Set(points.map((p) => p.policy))];
    const next = policies.at((policies.indexOf(current.policy) + step) % policies.length);
    const own = points.filter((p) => p.policy === next);
    return own.find((p) => p.load === current.load) ?? own[0];
  }

  for (const chart of document.querySelectorAll(".chart")) {
    const svg = chart.querySelector("svg");
    const all = JSON.parse(chart.dataset.points).map(([number, x, y]) => {
      const row = document.getElementById(`point-${number}`);
      return { svg, row, x, y, policy: Number(row.dataset.policy), load: row.cells[1].textContent };
    });
    const pointAt = (event) => {
      const points = all.filter(isShown);
      const toScreen = svg.getScreenCTM();
      const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(toScreen.inverse());
      const distancePx = (p) => Math.hypot(p.x - at.x, p.y - at.y) * toScreen.a;
      const nearest = closest(points, distancePx);
      select(nearest && distancePx(nearest) <= REACH_PX ? nearest : null, points);
    };
    const move = (key) => {
      const points = all.filter(isShown);
      select(neighbour(points, key), points);
    };
    chart.tabIndex = 0;
    chart.addEventListener("click", pointAt);
    chart.addEventListener("pointermove", (event) => event.pointerType === "touch" || pointAt(event));
    chart.addEventListener("pointerleave", (event) => event.pointerType === "touch" || select(null));
    chart.addEventListener("focus", () => chart.matches(":focus-visible") && move("ArrowRight"));
    chart.addEventListener("blur", () => select(null));
    chart.addEventListener("keydown", (event) => {
      if (!event.key.startsWith("Arrow") || event.altKey || event.metaKey) return;
      event.preventDefault();
      move(event.key);
    });
  }

  function applyToggles() {
    select(null);
    for (const mark of document.querySelectorAll("[data-policies]")) {
      const owners = mark.dataset.policies.split(" ");
      mark.classList.toggle("off", !owners.every((policy) => toggles[policy].checked));
    }
  }

  for (const toggle of toggles) toggle.addEventListener("change", applyToggles);
  for (const button of document.querySelectorAll("[data-show]")) {
    button.addEventListener("click", () => {
      for (const toggle of toggles) toggle.checked = button.dataset.show === "all";
      applyToggles();
    });
  }
  addEventListener("keydown", (event) => event.key === "Escape" && select(null));
  addEventListener("click", (event) => event.target.closest(".chart") || select(null));
  addEventListener("beforeprint", () => {
    for (const folded of document.querySelectorAll("details")) folded.open = true;
  });
  addEventListener("scroll", place);
  addEventListener("resize", () => select(null));
  for (const control of document.querySelectorAll(".scripted")) control.hidden = false;
})();
