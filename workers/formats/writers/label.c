#include "workers/formats/writers/label.h"

#include <pango/pangocairo.h>

#define FONT "DejaVu Sans"

// The caller releases the layout with g_object_unref.
static PangoLayout *lay_out(const char *text, LabelStyle style) {
    PangoContext *context = pango_font_map_create_context(pango_cairo_font_map_get_default());
    cairo_font_options_t *options = cairo_font_options_create();
    cairo_font_options_set_antialias(options, CAIRO_ANTIALIAS_GRAY); // a file is made for no particular screen
    pango_cairo_context_set_font_options(context, options);
    cairo_font_options_destroy(options);
    PangoLayout *layout = pango_layout_new(context);
    g_object_unref(context);

    PangoFontDescription *font = pango_font_description_from_string(FONT);
    pango_font_description_set_absolute_size(font, style.font_pixels * PANGO_SCALE);
    pango_layout_set_font_description(layout, font);
    pango_font_description_free(font);

    pango_layout_set_single_paragraph_mode(layout, true); // or else the limit on lines is for each paragraph
    pango_layout_set_width(layout, style.width * PANGO_SCALE);
    pango_layout_set_height(layout, -style.max_lines);
    pango_layout_set_wrap(layout, PANGO_WRAP_WORD_CHAR);
    pango_layout_set_ellipsize(layout, PANGO_ELLIPSIZE_END);
    pango_layout_set_alignment(layout, style.is_centred ? PANGO_ALIGN_CENTER : PANGO_ALIGN_LEFT);
    pango_layout_set_text(layout, text, -1);
    return layout;
}

bool label_check_font(Error *error) {
    PangoLayout *layout = lay_out("a", (LabelStyle){.width = 100, .font_pixels = 12, .max_lines = 1});
    bool has_font = pango_layout_get_unknown_glyphs_count(layout) == 0;
    g_object_unref(layout);
    return has_font || fault(error, "there is no font for the grid's labels; install one, such as fonts-dejavu-core");
}

int label_height(const char *text, LabelStyle style) {
    if (!text || !*text) return 0;
    PangoLayout *layout = lay_out(text, style);
    int height;
    pango_layout_get_pixel_size(layout, NULL, &height);
    g_object_unref(layout);
    return height;
}

static void copy_surface(Picture *picture, int x, int y, cairo_surface_t *surface) {
    cairo_surface_flush(surface);
    for (size_t row = 0; row < (size_t)cairo_image_surface_get_height(surface); row++) {
        const uint32_t *from =
            (const uint32_t *)(cairo_image_surface_get_data(surface) + row * cairo_image_surface_get_stride(surface));
        uint8_t *to = picture->rgb + 3 * ((y + row) * picture->width + x);
        for (int column = 0; column < cairo_image_surface_get_width(surface); column++)
            for (int shift = 16; shift >= 0; shift -= 8) *to++ = (uint8_t)(from[column] >> shift);
    }
}

bool label_draw(Picture *picture, int x, int y, const char *text, LabelStyle style, Error *error) {
    int height = label_height(text, style);
    if (height == 0) return true;
    cairo_surface_t *surface = cairo_image_surface_create(CAIRO_FORMAT_RGB24, style.width, height);
    cairo_t *cairo = cairo_create(surface);
    double grey = style.background / 255.0;
    cairo_set_source_rgb(cairo, grey, grey, grey);
    cairo_paint(cairo);
    cairo_set_source_rgb(cairo, 0, 0, 0);
    PangoLayout *layout = lay_out(text, style);
    pango_cairo_show_layout(cairo, layout);
    g_object_unref(layout);
    cairo_status_t status = cairo_status(cairo);
    if (status == CAIRO_STATUS_SUCCESS) copy_surface(picture, x, y, surface);
    cairo_destroy(cairo);
    cairo_surface_destroy(surface);
    return status == CAIRO_STATUS_SUCCESS || fault(error, "cannot draw a label: %s", cairo_status_to_string(status));
}
