// Writes pictures side by side at their full size. A grid is a title over groups, and a group is a heading over cells,
// each of which has a picture and a caption. Every cell is as large as the largest picture.
//
// The stream's settings are the `format`, the numbers of `groups` and of `cells` in each, a group's `columns`, and a
// `title`. With no title there are no labels and no gaps. An item has its `group` and `cell`, the group's `heading`, a
// `caption`, and in place of a picture perhaps the reason that it is `missing`.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/job.h"
#include "proto/util/file.h"
#include "workers/formats/image/picture_file.h"
#include "workers/formats/writers/label.h"
#include "workers/formats/writers/picture_stream.h"

enum { WHITE = 255, LIGHT_GREY = 224 };
enum { MIN_LABEL_WIDTH = 128, MAX_LABEL_WIDTH = 4096, MIN_FONT_PIXELS = 12, MAX_FONT_PIXELS = 32 };
#define MAX_PIXELS (MAX_PICTURE_MEGAPIXELS * 1e6)

typedef struct {
    cJSON *item; // NULL if the stream had none for this cell
    Picture picture;
} Cell;

typedef struct {
    const char *title;
    int groups, group_cells, columns;
    Cell *cells; // [groups, group_cells]
    PictureSize largest;
} Grid;

// In pixels, except for `groups_across`. A cell's size includes its caption and the gap after it, and a group's too.
typedef struct {
    int gap, title_height, heading_height, groups_across;
    PictureSize cell, group, whole;
    LabelStyle title, heading, caption;
} Layout;

static int cell_count(const Grid *grid) {
    return grid->groups * grid->group_cells;
}

static bool check_size(const Grid *grid, double width, double height, Error *error) {
    return (width <= MAX_PICTURE_SIDE && height <= MAX_PICTURE_SIDE && width * height <= MAX_PIXELS) ||
           refuse(error,
                  "a grid of %d pictures of %d x %d would pass the limit of %d megapixels and %d a side; collect the "
                  "batch into a folder",
                  cell_count(grid), grid->largest.width, grid->largest.height, MAX_PICTURE_MEGAPIXELS,
                  MAX_PICTURE_SIDE);
}

// The size is checked as the pictures come, so that most grids that are too large are refused at the first.
static bool read_cells(Grid *grid, Error *error) {
    for (;;) {
        OWNED_PICTURE Picture picture = {0};
        OWNED_JSON cJSON *item = picture_stream_next(&picture, error);
        if (!item) return error->kind == ERROR_NONE;
        int group = json_int(item, "group", -1), number = json_int(item, "cell", -1);
        if (group < 0 || group >= grid->groups || number < 0 || number >= grid->group_cells)
            return fault(error, "%s has no place in the grid", json_text(item, "name", "a picture"));
        grid->largest =
            (PictureSize){max_int(grid->largest.width, picture.width), max_int(grid->largest.height, picture.height)};
        double least_side = sqrt((double)cell_count(grid) * grid->largest.width * grid->largest.height);
        if (!check_size(grid, least_side, least_side, error)) return false;
        Cell *cell = &grid->cells[group * grid->group_cells + number];
        cJSON_Delete(cell->item);
        cell->item = json_move(&item);
        picture_replace(&cell->picture, &picture);
    }
}

static const char *heading_of(const Grid *grid, int group) {
    for (int i = group * grid->group_cells; i < (group + 1) * grid->group_cells; i++)
        if (grid->cells[i].item) return json_text(grid->cells[i].item, "heading", NULL);
    return NULL;
}

static const char *caption_of(const Cell *cell) {
    return json_text(cell->item, "caption", NULL);
}

static void make_room_for_labels(const Grid *grid, Layout *layout) {
    int width = max_int(grid->largest.width, MIN_LABEL_WIDTH), caption_height = 0;
    int font = min_int(max_int(width / 24, MIN_FONT_PIXELS), MAX_FONT_PIXELS), gap = font / 2;
    layout->gap = gap;
    layout->heading =
        (LabelStyle){min_int(grid->columns * (width + gap) - gap, MAX_LABEL_WIDTH), font, 4, false, WHITE};
    layout->caption = (LabelStyle){min_int(width, MAX_LABEL_WIDTH), font, 3, true, WHITE};
    for (int group = 0; group < grid->groups; group++)
        layout->heading_height =
            max_int(layout->heading_height, label_height(heading_of(grid, group), layout->heading));
    for (const Cell *cell = grid->cells; cell < grid->cells + cell_count(grid); cell++)
        caption_height = max_int(caption_height, label_height(caption_of(cell), layout->caption));
    layout->cell = (PictureSize){width + gap, grid->largest.height + gap / 2 + caption_height + gap};
    if (layout->heading_height > 0) layout->heading_height += gap / 2;
}

// Lone pictures fill a square. Larger groups stand under each other while they fit, so that their columns line up.
static int count_groups_across(const Grid *grid, PictureSize group) {
    enum { ROOM_FOR_TITLE = 256 };
    int down = max_int(1, (MAX_PICTURE_SIDE - ROOM_FOR_TITLE) / max_int(group.height, 1));
    return grid->group_cells == 1 ? (int)ceil(sqrt(grid->groups)) : ceil_div(grid->groups, down);
}

static bool lay_out(const Grid *grid, Layout *layout, Error *error) {
    *layout = (Layout){.cell = grid->largest};
    if (grid->largest.width == 0) return fault(error, "none of the pictures is there to draw");
    if (grid->title) make_room_for_labels(grid, layout);
    int gap = layout->gap;
    layout->group =
        (PictureSize){grid->columns * layout->cell.width + gap,
                      layout->heading_height + ceil_div(grid->group_cells, grid->columns) * layout->cell.height + gap};
    layout->groups_across = count_groups_across(grid, layout->group);
    int width = layout->groups_across * layout->group.width;
    layout->title =
        (LabelStyle){min_int(width - 2 * gap, MAX_LABEL_WIDTH), layout->heading.font_pixels, 2, false, WHITE};
    layout->title_height = label_height(grid->title, layout->title) + 2 * gap;
    layout->whole = (PictureSize){width, layout->title_height +
                                             ceil_div(grid->groups, layout->groups_across) * layout->group.height};
    return check_size(grid, layout->whole.width, layout->whole.height, error);
}

static uint8_t *pixel_at(const Picture *picture, int x, int y) {
    return picture->rgb + 3 * ((size_t)y * picture->width + x);
}

static bool draw_missing(Picture *canvas, int x, int y, PictureSize size, const char *reason, LabelStyle style,
                         Error *error) {
    for (int row = 0; row < size.height; row++)
        memset(pixel_at(canvas, x, y + row), LIGHT_GREY, (size_t)3 * size.width);
    style.background = LIGHT_GREY;
    while (style.max_lines > 1 && label_height(reason, style) > size.height) style.max_lines--;
    int spare = size.height - label_height(reason, style);
    return spare < 0 || label_draw(canvas, x, y + spare / 2, reason, style, error);
}

static bool draw_cell(Picture *canvas, int x, int y, const Grid *grid, const Layout *layout, const Cell *cell,
                      Error *error) {
    const Picture *picture = &cell->picture;
    PictureSize room = {layout->cell.width - layout->gap, grid->largest.height};
    int left = x + (room.width - picture->width) / 2, top = y + (room.height - picture->height) / 2;
    for (int row = 0; row < picture->height; row++)
        memcpy(pixel_at(canvas, left, top + row), pixel_at(picture, 0, row), (size_t)3 * picture->width);
    if (!picture->rgb &&
        !draw_missing(canvas, x, y, room, json_text(cell->item, "missing", "removed"), layout->caption, error))
        return false;
    return label_draw(canvas, x, y + room.height + layout->gap / 2, caption_of(cell), layout->caption, error);
}

static bool draw_group(Picture *canvas, const Grid *grid, const Layout *layout, int group, Error *error) {
    int left = layout->gap + group % layout->groups_across * layout->group.width;
    int top = layout->title_height + layout->gap + group / layout->groups_across * layout->group.height;
    const char *heading = heading_of(grid, group);
    int spare = layout->heading_height - label_height(heading, layout->heading); // a short one stays by its pictures
    bool drawn = label_draw(canvas, left, top + spare - layout->gap / 2, heading, layout->heading, error);
    for (int i = 0; drawn && i < grid->group_cells; i++)
        drawn = draw_cell(canvas, left + i % grid->columns * layout->cell.width,
                          top + layout->heading_height + i / grid->columns * layout->cell.height, grid, layout,
                          &grid->cells[group * grid->group_cells + i], error);
    return drawn;
}

static bool draw(Picture *canvas, const Grid *grid, Error *error) {
    Layout layout;
    if (!lay_out(grid, &layout, error) || !picture_allocate(canvas, layout.whole.width, layout.whole.height, error))
        return false;
    memset(canvas->rgb, WHITE, (size_t)3 * canvas->width * canvas->height);
    bool drawn = label_draw(canvas, layout.gap, layout.gap, grid->title, layout.title, error);
    for (int group = 0; drawn && group < grid->groups; group++) drawn = draw_group(canvas, grid, &layout, group, error);
    return drawn;
}

static bool draw_stream(Picture *canvas, const cJSON *settings, Error *error) {
    Grid grid = {json_text(settings, "title", NULL), json_int(settings, "groups", 1), json_int(settings, "cells", 1),
                 .columns = json_int(settings, "columns", 1)};
    if (grid.title && !label_check_font(error)) return false;
    grid.cells = calloc((size_t)cell_count(&grid), sizeof(Cell));
    if (!grid.cells) return fault(error, "out of memory for a grid of %d pictures", cell_count(&grid));
    bool drawn = read_cells(&grid, error) && draw(canvas, &grid, error);
    for (Cell *cell = grid.cells; cell < grid.cells + cell_count(&grid); cell++) {
        cJSON_Delete(cell->item);
        picture_free(&cell->picture);
    }
    free(grid.cells);
    return drawn;
}

static bool write_grid(const void *context, int descriptor, Error *error) {
    const PictureStream *stream = context;
    OWNED_PICTURE Picture canvas = {0};
    if (!draw_stream(&canvas, stream->settings, error)) return false;
    size_t size;
    OWNED_TEXT char *bytes =
        picture_file_encode(&canvas, json_text(stream->settings, "format", "png"), NULL, BEST_QUALITY, &size, error);
    return bytes && descriptor_write(descriptor, bytes, size, stream->path, error);
}

int main(int argc, char **argv) {
    return picture_stream_main(argc, argv, write_grid);
}
