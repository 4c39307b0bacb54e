// A batch has an episode's page, with its rows under the heading.

async function episodeOrBatchPage(id) {
  const hasGrid = isAtHand("grid", id);
  const [page, batch] = await Promise.all([episodePage(id), hasGrid && read("grid", { id })]);
  if (!batch) return page;
  const [grid, [top, ...rest]] = [await rowGrid(id, batch), page.content];
  return {
    ...page,
    content: [top, grid, rest],
    update: (overview) => Promise.all([page.update(overview), grid.update()]),
  };
}
