package main

import (
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/display"
)

func (a *app) groupCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "group", Short: "Look at consumer groups, pause or unregister their handlers, reset them, and accept losses"}
	cmd.AddCommand(a.groupListCommand(), a.groupShowCommand(), a.pauseCommand(), a.resumeCommand(), a.unregisterCommand(), a.resetCommand(), a.acceptLossCommand())
	return cmd
}

type handlerJSON struct {
	Topic string `json:"topic"`
	Type  string `json:"event_type"`
	Major int    `json:"version"`
}

func (a *app) groupListCommand() *cobra.Command {
	var group string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List what each group has registered, and how many live replicas handle it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			handlers, err := store.Handlers(cmd.Context(), group)
			if err != nil {
				return err
			}
			rows := make([][]string, len(handlers))
			for i, h := range handlers {
				rows[i] = []string{h.Group, h.Type, strconv.Itoa(h.Major), strconv.Itoa(len(h.Hosts)), h.Topic, display.Time(h.RegisteredAt)}
				if h.Type == route.AnyType {
					rows[i][1], rows[i][2] = "(raw)", ""
				}
				a.out.object(struct {
					Group   string `json:"group"`
					Service string `json:"service"`
					handlerJSON
					Hosts        []string  `json:"live_hosts"`
					RegisteredAt time.Time `json:"registered_at"`
				}{h.Group, h.Service, handlerJSON{h.Topic, h.Type, h.Major}, append([]string{}, h.Hosts...), h.RegisteredAt})
			}
			a.out.table([]column{
				{title: "GROUP", cut: true}, {title: "TYPE", cut: true}, number("VERSION"), number("LIVE"), {title: "TOPIC", cut: true}, {title: "SINCE", spare: true},
			}, rows)
			if len(rows) == 0 {
				a.out.line("No handlers are registered.")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&group, "group", "", "only this consumer group")
	return cmd
}

func (a *app) unregisterCommand() *cobra.Command {
	var (
		flags     actionFlags
		selection admin.Selection
		version   string
		all       bool
	)
	cmd := &cobra.Command{
		Use:   "unregister --group G --type T [--version V]|--topic T|--all --reason R",
		Short: "Remove handlers that no replica has any more, and release what waits for them",
		Long: `Remove handlers that no replica has any more, and release what waits for them.

Their parked events are discarded, each with an audit entry. Where the group still
handles another version of the type, they run in that version if they were published
in it too, and otherwise become dead letters. Claims stay.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// An empty --type must not pass for "everything".
			if !all && selection.Type+selection.RawTopic == "" {
				return usagef("give --type, --topic or --all")
			}
			if cmd.Flags().Changed("version") {
				major, err := envelope.Major(version)
				if err != nil || selection.Type == "" {
					return usagef("--version is a major version, such as 2, and goes with --type")
				}
				selection.Major = &major
			}
			action, err := a.action(flags)
			if err != nil {
				return err
			}
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			done, err := store.Unregister(cmd.Context(), action, selection, flags.dryRun)
			if err == nil {
				a.printUnregistered(action.Group, done, flags.dryRun)
			}
			return err
		},
	}
	flags.registerGroup(cmd)
	flags.register(cmd)
	flags.registerDryRun(cmd)
	cmd.Flags().StringVar(&selection.Type, "type", "", "the handlers of this event type")
	cmd.Flags().StringVar(&version, "version", "", "only in this major version")
	cmd.Flags().StringVar(&selection.RawTopic, "topic", "", "the raw handler of this topic")
	cmd.Flags().BoolVar(&all, "all", false, "the whole group")
	cmd.MarkFlagsMutuallyExclusive("type", "topic", "all")
	return cmd
}

func (a *app) printUnregistered(group string, u admin.Unregistered, dryRun bool) {
	verb, handlers := "Unregistered", []handlerJSON{}
	if dryRun {
		verb = "Would unregister"
	}
	for _, h := range u.Handlers {
		a.out.line("%s %s.", verb, h.Name())
		handlers = append(handlers, handlerJSON{h.Topic, h.Type, h.Major})
	}
	a.out.line("Parked events: %d discarded, %d left to the group's other handlers, %d released.", u.Discarded, u.Rerouted, u.Released)
	if u.Kept > 0 {
		a.out.line("Kafka may have no copy of %d, whose records are kept in the table discarded_records.", u.Kept)
	}
	a.out.object(struct {
		Group     string        `json:"group"`
		DryRun    bool          `json:"dry_run"`
		Handlers  []handlerJSON `json:"handlers"`
		Discarded int64         `json:"discarded"`
		Kept      int64         `json:"kept"`
		Rerouted  int64         `json:"rerouted"`
		Released  int64         `json:"released"`
	}{group, dryRun, handlers, u.Discarded, u.Kept, u.Rerouted, u.Released})
}
