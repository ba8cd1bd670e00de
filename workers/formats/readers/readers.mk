# The readers (workers/formats/input/reader.h), each linked to no more than it needs.
# The Makefile includes this.

READER_FOLDER = workers/formats/readers
BOOK_SOURCES = $(wildcard $(READER_FOLDER)/book/*.c)

$(filter %-sound %-record,$(READERS)): $(call objects,$(wildcard $(READER_FOLDER)/sound_*.c))
$(BUILD)/lib/latentd/read-book: $(call objects,$(BOOK_SOURCES) $(addprefix workers/formats/text/,conventions.c pattern.c unwrap.c))
$(filter-out %-book %-sound %-record,$(READERS)): $(call objects,$(READER_FOLDER)/picture_main.c workers/formats/image/codec.c)
$(READERS): $(BUILD)/lib/latentd/read-%: $(call objects,$(READER_FOLDER)/read_%.c $(READER_FOLDER)/process.c)
$(READERS): $(BUILD)/obj/proto.a
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) $(BUILD)/obj/proto.a $(READER_LIBS)

$(BUILD)/obj/proto.a: $(PROTO)
	@rm -f $@
	@$(AR) rcs $@ $^
