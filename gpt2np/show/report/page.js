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
    for (const word of text.split(/<br>| /)) {
      const longer = `${lines.at(-1)} ${word}`;
      if (lines.length && ruler.measureText(longer).width <= width) lines[lines.length - 1] = longer;
      else lines.push(word);
    }
    return lines;
  }

  function draw(index, width) {
    const given = figures[index].layout;
    const { name, data, layout } = structuredClone(figures[index]);
    const lines = wrapped(given.title.text, 14, width - 12);
    // A narrow heat map needs its width for its labels, so its scale goes beneath it, and is named above.
    for (const { colorbar } of data.filter(trace => trace.colorbar && width < 400)) {
      if (colorbar.title?.text) lines.push(...wrapped(`Colour: ${colorbar.title.text}`, 14, width - 12));
      Object.assign(colorbar, { title: {}, orientation: "h", yref: "container", y: 0, yanchor: "bottom" });
      layout.xaxis.tickfont = { size: 10 };
      layout.height += 40;
    }
    const taller = LINE * (lines.length - given.title.text.split("<br>").length);
    layout.title.text = lines.join("<br>");
    layout.margin.t += taller;
    layout.height += taller;
    layout.width = width;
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
    places.forEach((place, index) => draw(index, place.closest(".wide") ? 860 : 425));  // as in page.css
  });
  addEventListener("afterprint", () => {
    printing = false;
    fitToScreen();
  });
  addEventListener("resize", fitToScreen);
  await fitToScreen();
  document.body.dataset.drawn = places.length;
})();
