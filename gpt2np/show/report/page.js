// A circuit's diagram: pointing at a shape names it, and choosing one fades all that it does not touch.
for (const diagram of document.querySelectorAll(".diagram")) {
  const [drawing, chooser, readout] = ["svg", "select", "output"].map(part => diagram.querySelector(part));
  const shapes = [...drawing.querySelectorAll("[data-members]")];
  const noteOf = shape => shape.querySelector("title").textContent;
  let resting = readout.value;
  const invitation = resting;

  // A thin line is hard to point at. So each has a wide, invisible twin, which lies beneath every shape.
  const twins = new Map();
  for (const edge of drawing.querySelectorAll(".edge")) {
    const twin = edge.querySelector("path").cloneNode();
    Object.assign(twin.style, { strokeWidth: 9, strokeOpacity: 0 });
    twins.set(drawing.insertBefore(twin, drawing.querySelector("g")), edge);
  }
  const shapeAt = ({ target }) => twins.get(target) ?? target.closest("[data-members]");

  function highlight(members, words) {
    const chosen = new Set(members.split(" "));
    const isChosen = shape => shape.dataset.members.split(" ").some(member => chosen.has(member));
    for (const shape of shapes) shape.classList.toggle("faded", words !== invitation && !isChosen(shape));
    for (const [twin, edge] of twins) twin.style.pointerEvents = edge.matches(".faded") ? "none" : "";
    readout.value = resting = words;
  }

  function point(shape) {
    drawing.querySelector(".pointed")?.classList.remove("pointed");
    shape?.classList.add("pointed");
    readout.value = shape ? noteOf(shape) : resting;
  }

  drawing.addEventListener("pointerover", event => point(shapeAt(event)));
  drawing.addEventListener("pointerleave", () => point(null));
  drawing.addEventListener("click", event => {
    const shape = shapeAt(event);
    chooser.selectedIndex = 0;
    highlight(shape?.dataset.members ?? "", shape ? noteOf(shape) : invitation);
  });
  chooser.addEventListener("change", () => {
    highlight(chooser.value, chooser.selectedIndex ? chooser.selectedOptions[0].text : invitation);
  });
}

for (const listing of document.querySelectorAll(".listing")) {
  listing.querySelector("button").addEventListener("click", () => {
    getSelection().selectAllChildren(listing.querySelector("pre"));
    document.execCommand("copy");  // unlike navigator.clipboard, it works on a page served over plain HTTP
  });
}

// Whatever is wider than the screen says so, since a phone shows no scroll bar.
const overflow = new ResizeObserver(changes => {
  for (const { target } of changes) target.classList.toggle("overflows", target.scrollWidth > target.clientWidth + 1);
});
for (const part of document.querySelectorAll(".scrolls")) {
  part.insertAdjacentHTML("beforebegin", '<p class="hint">Scroll sideways for the rest &rarr;</p>');
  overflow.observe(part);
}

// Draws each chart at the width that it has: on a screen, on a phone and on paper.
(async () => {
  const places = [...document.querySelectorAll(".chart")];
  const figures = JSON.parse(document.getElementById("figures").textContent);
  const LINE = 18;  // of a title, in pixels
  const ruler = document.createElement("canvas").getContext("2d");

  // plotly never wraps a title. The text is escaped, and no escape holds a space.
  function wrapped(text, font, width) {
    ruler.font = `${font}px system-ui, sans-serif`;
    const lines = [];
    for (const word of text.replaceAll("<br>", " ").split(/(?<!=) (?!=)/)) {  // "R = 1.5" stays on one line
      const longer = `${lines.at(-1)} ${word}`;
      if (lines.length && ruler.measureText(longer).width <= width) lines[lines.length - 1] = longer;
      else lines.push(word);
    }
    return lines;
  }

  function draw(index, width) {
    const given = figures[index].layout;
    const { name, data, layout } = structuredClone(figures[index]);
    const visible = printing ? width : places[index].parentNode.clientWidth;
    const lines = wrapped(given.title.text, 14, visible - 12);
    // A narrow heat map needs its width for its labels, so its scale goes beneath it, and is named above.
    for (const { colorbar } of data.filter(trace => trace.colorbar && width < (layout.meta?.columnsWidth ?? 200) + 200)) {
      if (colorbar.title?.text) lines.push(...wrapped(`Colour: ${colorbar.title.text}`, 14, visible - 12));
      Object.assign(colorbar, { title: {}, orientation: "h", yref: "container", y: 0, yanchor: "bottom" });
      layout.height += 40;
    }
    const taller = LINE * (lines.length - given.title.text.split("<br>").length);
    layout.title.text = lines.join("<br>");
    layout.margin.t += taller;
    layout.height += taller;
    layout.width = width;
    if (printing) {  // paper has no toolbar, and a chart must fit one sheet together with its heading
      layout.title.pad.t -= 20;
      layout.margin.t -= 20;
      const shrink = data[0]?.type === "heatmap" ? 0.9 : 1;  // so that a map of edges can share its sheet
      layout.height = Math.min(shrink * (layout.height - 20), 880);
    }
    if (layout.xaxis?.title?.text) {
      layout.xaxis.title.text = wrapped(layout.xaxis.title.text, 14, width - 150).join("<br>");
    }
    // Dragging to zoom would take every swipe from the page.
    if (matchMedia("(any-pointer: coarse)").matches) layout.dragmode = false;
    places[index].style.height = `${layout.height}px`;
    places[index].dataset.width = width;
    return Plotly.react(places[index], data, layout, {
      displaylogo: false,
      modeBarButtons: [["toImage", "resetScale2d"]],
      toImageButtonOptions: { format: "svg", filename: name.replace(/[^\w]+/g, "-"), width: null, height: null },
    });
  }

  let printing = false;
  async function fitToScreen() {
    for (const [index, place] of places.entries()) {
      if (printing || Number(place.dataset.width) === place.clientWidth) continue;
      await draw(index, place.clientWidth);
      await new Promise(resolve => setTimeout(resolve));  // one chart at a time, so that the page responds
    }
  }

  addEventListener("beforeprint", () => {
    printing = true;
    places.forEach((place, index) => draw(index, place.closest(".wide") ? 700 : 345));  // as in page.css
  });
  addEventListener("afterprint", () => {
    printing = false;
    fitToScreen();
  });
  addEventListener("resize", fitToScreen);
  await fitToScreen();
  document.body.dataset.drawn = places.length;
})();
