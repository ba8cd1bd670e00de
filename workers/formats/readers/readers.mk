# The readers (workers/formats/input/reader.h), each linked to no more than it needs.
# The Makefile includes this.

READER_FOLDER = workers/formats/readers

$(filter %-sound %-record,$(READERS)): $(call objects,$(wildcard $(READER_FOLDER)/sound_*.c))
$(filter-out %-sound %-record,$(READERS)): $(call objects,$(READER_FOLDER)/picture_main.c workers/formats/image/codec.c)
$(READERS): $(BUILD)/lib/latentd/read-%: $(call objects,$(READER_FOLDER)/read_%.c $(READER_FOLDER)/process.c)
$(READERS): $(BUILD)/obj/proto.a
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) $(BUILD)/obj/proto.a $(READER_LIBS)

$(BUILD)/obj/proto.a: $(PROTO)
	@rm -f $@
	@$(AR) rcs $@ $^
